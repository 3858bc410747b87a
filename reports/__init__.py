"""The results model and the forms that it is shown in."""
