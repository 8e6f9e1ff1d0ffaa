"""Raw exports of ad platforms, made into tables that the models take."""
