"""MusicLab: worlds that saw download counts herd, and the world that saw none does not.

Data: Salganik, Dodds and Watts (2006).
"""

from skherd import compare_herding_models, herding_test, measure_herding
from skherd.datasets import fetch_musiclab

for experiment in (1, 2):
    # The same songs have the same appeal in every world, so all worlds share one baseline.
    downloads = fetch_musiclab(experiment=experiment).frame
    social, alone = downloads.query("world < 9"), downloads.query("world == 9")
    print(f"\nExperiment {experiment}, the chance that a person's first download is a copy:")
    worlds = (downloads["world"] < 9).map({True: "social", False: "independent"})
    roles = {"group": downloads["world"], "person": downloads["user"], "by": worlds}
    print(measure_herding(downloads["song"], **roles).head(4).round(2))
    table = compare_herding_models(
        social["song"], group=social["world"], baseline=0, random_state=0
    )
    print("\nModels of the eight social worlds:")
    print(table[["epsilon_sum", "history_weight", "log_likelihood", "aic", "p_value"]].round(3))
    test = herding_test(
        alone["song"], group=alone["user"] % 4, person=alone["user"], baseline=0, random_state=0
    )
    print(f"The independent world, split by user into four: p = {test.pvalue:.2f}")
