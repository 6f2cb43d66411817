"""The scikit-learn estimators, and the rule by which they choose every setting."""
