"""Options that several of the commands that make a version share."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from calibrant.cli import file_options as file
from calibrant.cli.command import ModelOption
from calibrant.cli.option_groups import Group
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.registry.options import FitOptions
from calibrant.schemas.fitting import Method

DataArgument = Annotated[Path, Argument(metavar="DATA", help=f"Labelled rows: {file.FORMATS}")]
TargetOption = Annotated[str, Option("--target", metavar="COL", help="The column with the classes.")]
PositiveOption = Annotated[
    str | None,
    Option(metavar="CLASS", help="The class to predict, against the rest. Inferred for 1, true and yes."),
]
ScoreColumnsOption = Annotated[
    str | None, Option(metavar="A,B,C", help="With many classes, a column of scores named for each.")
]
GroupColumnOption = Annotated[
    str | None,
    Option(
        metavar="COL",
        help="Whose rows belong together, such as a customer's id, or none. Default: a repeated id.",
    ),
]
WeightColumnOption = Annotated[
    str | None, Option(metavar="COL", help="How many cases each row stands for, or none.")
]
AmountColumnOption = Annotated[
    str | None, Option(metavar="COL", help="What was at stake in each case, for costs per amount.")
]
OutOption = Annotated[
    Path | None, Option("--out", metavar="DIR", help="A folder for report.html and run_metrics.json.")
]
ReasonOption = Annotated[str | None, Option("--reason", metavar="TEXT", help="Why, for the audit trail.")]


def listed(names: str | None) -> tuple[str, ...]:
    """Splits an option's A,B,C. A name that has a comma goes in double quotes."""
    return tuple(name.strip() for name in next(csv.reader([names], skipinitialspace=True))) if names else ()


def _rule(
    fp_cost: Annotated[float | None, Option(metavar="A", help="The cost of flagging a negative.")] = None,
    fn_cost: Annotated[float | None, Option(metavar="B", help="The cost of missing a positive.")] = None,
    fp_cost_per_amount: Annotated[
        float | None,
        Option(metavar="X", help="What flagging a negative also costs, for each unit of amount."),
    ] = None,
    fn_cost_per_amount: Annotated[
        float | None, Option(metavar="X", help="What missing a positive also costs, for each unit of amount.")
    ] = None,
    review_cost: Annotated[
        float | None, Option(metavar="C", help="The cost of a person's look, which adds review as an action.")
    ] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Take the cheapest threshold on the fit rows, not A/(A+B).")
    ] = False,
    max_flag_rate: Annotated[
        float | None, Option(metavar="R", help="Flag at most this share of cases.")
    ] = None,
    max_flags_per_day: Annotated[
        float | None, Option(metavar="N", help="Flag at most this many a day, going by recent predictions.")
    ] = None,
    max_reviews_per_day: Annotated[
        float | None, Option(metavar="N", help="Review at most this many a day, going by recent predictions.")
    ] = None,
    threshold: Annotated[float | None, Option(metavar="T", help="Flag from this probability on.")] = None,
) -> ThresholdRule:
    return ThresholdRule(
        fp_cost,
        fn_cost,
        sweep,
        max_flag_rate,
        max_flags_per_day,
        threshold,
        fp_cost_per_amount,
        fn_cost_per_amount,
        review_cost,
        max_reviews_per_day,
    )


RuleGroup = Annotated[ThresholdRule, Group(_rule)]


def _fit(
    *,
    model: ModelOption,
    target: TargetOption,
    positive: PositiveOption = None,
    drop: Annotated[
        list[str] | None, Option(metavar="COL", help="A column to leave out. Repeat for several.")
    ] = None,
    time_column: Annotated[
        str | None, Option(metavar="COL", help="When each case arose. The newest rows evaluate the fit.")
    ] = None,
    group_column: GroupColumnOption = None,
    weight_column: WeightColumnOption = None,
    amount_column: AmountColumnOption = None,
    calibration: Annotated[
        Method | None,
        Option(
            help="The default is beta; sigmoid for unbounded scores; temperature or vector for many classes."
        ),
    ] = None,
    true_base_rate: Annotated[
        float | None, Option(metavar="R", help="The real share of positives, if the rows were resampled.")
    ] = None,
    rule: RuleGroup,
    seed: Annotated[
        int, Option(metavar="N", min=0, max=2**32 - 1, help="For the splits and the estimator.")
    ] = 0,
    category: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column of categories that look like numbers. Repeat it for several."),
    ] = None,
    reading: file.ReadingGroup,
) -> FitOptions:
    return FitOptions(
        model,
        target,
        rule,
        positive=positive,
        drop=tuple(drop or ()),
        time_column=time_column,
        group_column=group_column,
        weight_column=weight_column,
        amount_column=amount_column,
        calibration=calibration,
        true_base_rate=true_base_rate,
        seed=seed,
        reading=replace(reading, categories=tuple(category or ())),
    )


FitGroup = Annotated[FitOptions, Group(_fit)]
