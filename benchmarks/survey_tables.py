"""What the survey times."""

from dataclasses import dataclass

from benchmarks.survey_rows import (
    UNTUNED,
    WORKFLOWS,
    Row,
    at_sizes,
    command_row,
    fit_row,
    member_row,
    network_row,
    untuned_row,
    workflow_row,
)


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: list[Row]
    grows: bool = False
    """Whether each column is a larger size, not worth trying once one is over the limit."""


ENGINES = "nuts advi fullrank_advi laplace map smc"
METHODS = {
    "regression": f"exact ml sgd vb {ENGINES}",
    "Normal prior": "exact nuts",
    "Hierarchical": "exact vb nuts",
    "EmpiricalBayes": "exact",
    "ARD": "exact",
    "Ridge": "map",
    "Lasso": "map nuts",
    "Lq": "map",
    "outputs": f"exact ml {ENGINES}",
    "diagonal outputs": "exact",
    "mean": "exact",
    "vector mean": "exact",
    "proportion": f"exact ml {ENGINES}",
    "logistic": f"ml {ENGINES}",
    "softmax": "map laplace nuts",
    "Gaussian classifier": f"exact {ENGINES}",
    "discriminant": "ml",
    "mixture": f"em vb gibbs {ENGINES}",
    "diagonal mixture": "em gibbs",
    "spherical mixture": "vb",
    "tied mixture": "vb",
}
FEWER_SIZES = {
    ("softmax", "nuts"): 2,
    ("mixture", "gibbs"): 2,
    ("mixture", "nuts"): 1,
    ("mixture", "smc"): 1,
}
"""How many sizes are tried, where the next would take tens of seconds."""
WIDE, BROAD, LEVELS, DEEP, CROWDED = UNTUNED

TABLES = [
    Table(
        "Methods",
        "`ba.fit`, on 10 columns, or 4 for mixtures and the Gaussian classifier, with 3 outputs, "
        "classes or components. Mixtures make 18 starts, and their peers 10.",
        [
            *(
                fit_row(
                    f"{name}, {method}",
                    name,
                    method,
                    at_sizes(name, FEWER_SIZES.get((name, method), 3)),
                )
                for name, methods in METHODS.items()
                for method in methods.split()
            ),
            network_row(),
        ],
        grows=True,
    ),
    Table(
        "Members",
        "Each member of a fit, given the training rows where it takes data. `to_arviz` leaves its "
        "groups of draws × rows until they are read.",
        [
            member_row("regression", "exact", 200),
            member_row("regression", "exact", 50_000),
            member_row("regression", "nuts", 5_000),
            member_row("Hierarchical", "exact", 5_000),
            member_row("outputs", "exact", 5_000),
            member_row("proportion", "exact", 50_000),
            member_row("logistic", "nuts", 5_000),
            member_row("Gaussian classifier", "exact", 50_000),
            member_row("mixture", "gibbs", 5_000),
            member_row("mixture", "vb", 200),
            member_row("regression", "exact", WIDE),
            member_row("regression", "exact", BROAD),
            member_row("levels", "exact", LEVELS),
            member_row("vector mean", "exact", DEEP),
            member_row("Gaussian classifier", "exact", DEEP),
            member_row("mixture", "vb", DEEP),
            member_row("mixture", "vb", CROWDED),
        ],
    ),
    Table(
        "Workflows",
        "With their defaults, on the data of the first table.",
        [
            *(workflow_row(workflow, "regression") for workflow in WORKFLOWS),
            *(
                workflow_row(workflow, name, sizes)
                for name, sizes in [("logistic", 2), ("mixture", 1)]
                for workflow in ("audit", "compare two", "cross_validate", "fit and sensitivity")
            ),
        ],
        grows=True,
    ),
    Table(
        "Untuned shapes",
        "Rows × columns. Groups are classes or components.",
        [
            *(
                untuned_row(name, method, shape)
                for shape in (WIDE, BROAD)
                for name, method in [
                    ("regression", "exact"),
                    ("EmpiricalBayes", "exact"),
                    ("Ridge", "map"),
                    ("Lasso", "map"),
                    ("logistic", "map"),
                ]
            ),
            untuned_row("regression", "ml", BROAD),
            untuned_row("regression", "nuts", WIDE),
            untuned_row("Hierarchical", "exact", WIDE),
            untuned_row("levels", "exact", LEVELS),
            untuned_row("logistic levels", "laplace", LEVELS),
            untuned_row("Gaussian classifier", "exact", DEEP),
            untuned_row("softmax", "map", CROWDED),
            *(
                untuned_row("mixture", method, shape)
                for shape in (DEEP, CROWDED)
                for method in ("em", "vb", "auto")
            ),
            workflow_row("audit", "regression", DEEP),
            workflow_row("cross_validate", "regression", WIDE),
            workflow_row("cross_validate", "levels", LEVELS),
            workflow_row("fit and sensitivity", "regression", WIDE),
        ],
        grows=True,
    ),
    Table(
        "Commands",
        "Whole processes, on a CSV file of 11 columns.",
        [
            command_row("fit data.csv --formula y~."),
            command_row("audit data.csv --formula y~."),
            command_row("compare data.csv --formula y~. --formula y~x0+x1"),
            command_row("cluster data.csv --columns x0,y --components 1-3", most=2),
            command_row("predict fit.nc data.csv --out predicted.csv"),
            command_row("report fit.nc --html fit.html", most=1),
        ],
        grows=True,
    ),
]
