"""Relating classes to covariates and outcomes, corrected for errors of classification.

Step 1 is the fitted mixture, and step 2 assigns its units to classes. Step 3 takes the errors of
that assignment into account: by likelihood (ML), or by the weights of Bolck, Croon and Hagenaars
(BCH). Standard errors come from each unit's influence on all three steps.
"""
