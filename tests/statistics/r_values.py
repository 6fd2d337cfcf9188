"""What R 4.5.3 gives on `tests.survey.ANES`, so that the tests need no R.

With car 3.1.5, sandwich 3.1.3, marginaleffects 0.32.0, nnet 7.3.21 and logistf 1.26.1:

    m = glm(FORMULA, binomial, d)
    Anova(m); Anova(m, test.statistic="Wald", vcov.=V); vif(m); avg_slopes(m, vcov=V)
        # V is vcovHC(m, "HC0"), or vcovCL(m, cluster=d$age, type="HC0")
    glm(cbind(votes, n - votes) ~ selfLR + school, binomial, groups)
        # logLik, deviance, df.residual, AIC, BIC, nobs, and the null deviance less the deviance
    Anova(multinom(party ~ age * place + school, d))
    f = logistf(vote ~ selfLR + school + age, d[1:60, ]); drop1(f)
"""

FORMULA = "vote ~ age * school + log(income) + daily + bs(selfLR, df=4)"
EFFECTS = ["age", "daily", "income", "school[degree]", "school[school]"]
R = {
    "terms": [0.38347298, 8.8788016, 20.735559, 0.087271842, 392.35113, 1.2260366],
    "robust terms": [0.4042518, 8.1914023, 18.952058, 0.081691466, 262.10355, 1.2066887],
    "clustered terms": [0.68380407, 8.8793852, 30.643966, 0.092928613, 164.44836, 1.5414398],
    "vif": [3.4607089, 93.361409, 1.1219857, 1.1719746, 1.1163543, 122.02321],
    "effect": [0.00061690421, -0.0085214047, 0.0087063059, 0.053215264, -0.041441107],
    "effect se": [0.00082261925, 0.028851812, 0.0016361163, 0.032129598, 0.032103933],
    "robust effect se": [0.0008354699, 0.029810925, 0.0016327007, 0.03092233, 0.033273847],
    "grouped": [-47.687607, 32.101197, 17, 103.37521, 107.5533, 21, 402.28958],
    "grouped robust se": [0.4750989, 0.10365705, 0.18736172, 0.18091119],
    "grouped row 4": [-1.0337417, -1.1771768, 0.13558874, 0.048478243],
    "softmax terms": [0.92887749, 23.160148, 13.468211, 0.644018],
    "firth low": [-11.772774, 0.6622239, -3.7649069, -2.3081905, -0.048557692],
    "firth high": [-3.3478525, 2.1622027, 1.6511601, 1.4562829, 0.038173924],
    "firth p": [1.0611367e-05, 4.9525933e-06, 0.50798556, 0.64410903, 0.86224259],
    "firth terms": [20.855534, 0.45487166, 0.030109242],
}
