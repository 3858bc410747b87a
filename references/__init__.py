"""Certified values, error budgets and gradients, read off one definition per operator."""
