"""The 1996 American National Election Study, as statsmodels ships it (public domain)."""

import numpy as np
import statsmodels.api as sm

ANES = sm.datasets.anes96.load_pandas().data.astype({"vote": int})
ANES = ANES[["vote", "age", "income", "TVnews", "selfLR", "popul"]].assign(
    school=np.select([ANES.educ <= 3, ANES.educ <= 5], ["school", "college"], "degree"),
    party=np.select([ANES.PID <= 1, ANES.PID <= 4], ["dem", "ind"], "rep"),
    place=np.where(ANES.popul > 20, "city", "town"),
    daily=(ANES.TVnews == 7).astype(int),
)
GROUPS = ANES.groupby(["selfLR", "school"]).vote.agg(votes="sum", n="size").reset_index()
