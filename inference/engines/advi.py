"""Mean-field ADVI, factorised over the model's own parameters so that it shows what that costs."""

from bayesaudit.inference.approximation.variational import MeanField, engine

run = engine("advi", MeanField)
