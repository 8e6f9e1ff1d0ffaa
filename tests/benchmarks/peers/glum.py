from glum import GeneralizedLinearRegressor

from tests.benchmarks.timing import timed


def pooled_logit(feed):
    """Fit the uncorrected logit on content, type and age, without standard errors."""

    def fit():
        frame = feed.frame
        shown = sum(frame[name].to_numpy() for name in feed.impressions)
        X = frame[[*feed.content, "type", "age"]].astype({"type": "category", "age": "category"})
        model = GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True)
        model.fit(X, frame["likes"] / shown.clip(1), sample_weight=shown)
        return model.coef_[: len(feed.content)]

    return timed(fit)
