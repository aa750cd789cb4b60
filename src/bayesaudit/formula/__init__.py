"""From a formula and named columns to a design, and to rows of finite numbers."""
