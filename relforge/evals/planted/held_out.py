"""The planted databases that judge prompts. Do not read on if you tune them."""

import numpy as np
import pandas as pd

from relforge.evals.planted.world import HISTORY, HOUR, ROWS, Planted, World
from relforge.evals.synthetic import moments


def builders(world: World) -> tuple[np.ndarray, np.ndarray]:
    """A ratio: what was invoiced against the budgeted value of the work done. Projects differ far more in size."""
    random, items = world.random, 40
    size, distance = random.lognormal(0, 0.9, ROWS), random.integers(1, 90, ROWS)
    rate = random.lognormal(3.8, 0.8, items).round(2)
    world.table(
        "work_items",
        "work_item_id",
        trade=world.choice(items, "masonry", "roofing", "plumbing", "electrical", "plastering", "flooring"),
        unit=world.choice(items, "m", "m2", "m3"),
        budgeted_cost_per_unit=rate,
    )
    world.entities(
        "projects",
        "project_id",
        "started_at",
        building=world.choice(ROWS, "house", "flat", "shop", "office", "school"),
        client=world.choice(ROWS, "private", "company", "council"),
        km_from_yard=distance,
    )
    owner, day = world.regular(9, 15)
    item = random.integers(items, size=len(owner))
    units = (3000 * size[owner] * random.gamma(6, 1 / 6, len(owner)) / rate[item]).round(2)
    world.events(
        "progress_reports",
        "report_id",
        "reported_at",
        owner,
        day,
        work_item_id=item,
        units_completed=units,
        weather=world.choice(len(owner), "dry", "rain", "wind", "frost"),
    )
    earned = world.total(owner, day, units * rate[item])
    owner, day = world.regular(7, 13)
    amount = world.spread(owner, day, earned * random.lognormal(-0.08, 0.14, ROWS)).round(2)
    world.events(
        "supplier_invoices",
        "invoice_id",
        "received_at",
        owner,
        day,
        amount=amount,
        cost_type=world.choice(len(owner), "labour", "materials", "plant_hire", "waste"),
        payment_terms_days=world.choice(len(owner), 14, 30, 60),
    )
    spent = world.total(owner, day, amount)
    owner, day = world.scattered(4)
    world.events(
        "site_meetings",
        "meeting_id",
        "held_at",
        owner,
        day,
        topic=world.choice(len(owner), "safety", "design", "schedule", "neighbours"),
        attendees=random.integers(2, 9, len(owner)),
    )
    return np.log(spent / earned), distance


def farm(world: World) -> tuple[np.ndarray, np.ndarray]:
    """A sequence: irrigation within two days after nitrogen, in the last 30 days.

    Every field has one irrigation just before a treatment and one just after. Only which is the nitrogen differs.
    """
    random = world.random
    slope, others = random.uniform(0, 12, ROWS).round(1), ("herbicide", "fungicide", "insecticide", "lime")
    world.table("farms", "farm_id", tenure=world.choice(400, "owned", "rented", "cooperative"))
    world.entities(
        "fields",
        "field_id",
        "enrolled_at",
        farm_id=random.integers(400, size=ROWS),
        crop=world.choice(ROWS, "maize", "potatoes", "onions", "wheat", "beet"),
        hectares=random.lognormal(2, 0.6, ROWS).round(1),
        slope_percent=slope,
    )
    paired = np.tile(world.everyone, 2)
    early, late = random.uniform(-28, -20, ROWS), random.uniform(-15, -6, ROWS)
    treated = np.where(np.tile(random.random(ROWS) < 0.5, 2), np.r_[early, late], np.r_[late, early])
    direction = np.where(random.random(ROWS) < 0.28, 1, -1)
    watered = treated + np.r_[direction, -direction] * random.uniform(2 * HOUR, 20 * HOUR, 2 * ROWS)

    (usual, usual_day), (last, last_day) = world.scattered(5), world.scattered(2, -4, 0)
    owner, day = np.r_[paired, usual, last], np.r_[treated, usual_day, last_day]
    product = np.r_[
        np.repeat("nitrogen_fertiliser", ROWS),
        world.choice(ROWS, *others),
        world.choice(len(usual), "nitrogen_fertiliser", *others),
        world.choice(len(last), *others),
    ]
    world.events(
        "treatments",
        "treatment_id",
        "applied_at",
        owner,
        day,
        product=product,
        cost_per_hectare=random.lognormal(4, 0.3, len(owner)).round(2),
        applied_by=world.choice(len(owner), "farmer", "contractor"),
    )
    fed = pd.DataFrame({"owner": owner, "fed": day})[(product == "nitrogen_fertiliser") & (day >= -30)]
    (usual, usual_day), (last, last_day) = world.scattered(5), world.scattered(1, -4, 0)
    owner, day = np.r_[paired, usual, last], np.r_[watered, usual_day, last_day]
    world.events(
        "irrigations",
        "irrigation_id",
        "started_at",
        owner,
        day,
        water_mm=random.integers(22, 36, len(owner)),
        water_source=world.choice(len(owner), "borehole", "river", "reservoir"),
    )
    pairs = fed.merge(pd.DataFrame({"owner": owner, "watered": day})[day <= 0])
    washed = pairs.query("fed < watered <= fed + 2").owner
    owner, day = world.scattered(5)
    world.events(
        "crop_walks",
        "walk_id",
        "walked_at",
        owner,
        day,
        finding=world.choice(len(owner), "nothing", "weeds", "aphids", "mildew", "deer_damage"),
        plant_height_cm=random.integers(5, 120, len(owner)),
    )
    return np.isin(world.everyone, washed), slope


def car_hire(world: World) -> tuple[np.ndarray, np.ndarray]:
    """A code: the age of the oldest tyre, from the week and year that end its DOT number."""
    random = world.random
    weight = random.integers(950, 2200, ROWS)
    world.table("stations", "station_id", location=world.choice(50, "airport", "city", "railway", "resort"))
    world.entities(
        "cars",
        "car_id",
        "acquired_at",
        station_id=random.integers(50, size=ROWS),
        fuel=world.choice(ROWS, "petrol", "diesel", "hybrid", "electric"),
        kerb_weight_kg=weight,
    )
    owner = np.repeat(world.everyone, 4)
    day = random.uniform(-HISTORY, -1, len(owner))
    made = pd.DatetimeIndex(moments(world.cutoff[owner] - 120 - 365 * random.gamma(2.5, 1.2, len(owner)).clip(0, 15)))
    week, year = np.minimum((made.day_of_year.to_numpy() - 1) // 7 + 1, 52), made.year.to_numpy()
    sizes = world.choice(ROWS, "195/65R15 91H", "205/55R16 91V", "225/45R17 94W", "215/60R17 96H")[owner]
    parts = zip(sizes, world.codes(len(owner), 8), week, year % 100, strict=True)
    world.events(
        "tyre_fittings",
        "fitting_id",
        "fitted_at",
        owner,
        day,
        wheel=np.tile(["front_left", "front_right", "rear_left", "rear_right"], ROWS),
        price=random.lognormal(4.4, 0.25, len(owner)).round(2),
        sidewall_size_and_dot_code=[f"{size} DOT {plant}{w:02}{y:02}" for size, plant, w, y in parts],
    )
    now = pd.DatetimeIndex(moments(world.cutoff))
    oldest = (year + week / 52).reshape(ROWS, 4).min(axis=1)
    age = now.year.to_numpy() + now.day_of_year.to_numpy() / 365 - oldest
    owner, day = world.scattered(12)
    world.events(
        "rentals",
        "rental_id",
        "returned_at",
        owner,
        day,
        distance_km=random.lognormal(5.3, 0.7, len(owner)).round(),
        purpose=world.choice(len(owner), "business", "leisure", "replacement"),
        driver_age=random.integers(21, 75, len(owner)),
    )
    owner, day = world.scattered(4)
    world.events(
        "workshop_jobs",
        "job_id",
        "finished_at",
        owner,
        day,
        job=world.choice(len(owner), "oil_change", "valet", "windscreen", "bodywork", "wipers"),
        cost=random.lognormal(4, 0.8, len(owner)).round(2),
    )
    return age, weight


HELD_OUT = (
    Planted(
        builders,
        "Will the project be declared over budget in the next 30 days?",
        """SELECT ln((SELECT sum(i.amount) FROM supplier_invoices i WHERE i.project_id = entity.project_id)
            / sum(r.units_completed * w.budgeted_cost_per_unit)) AS signal
        FROM progress_reports r JOIN work_items w ON w.work_item_id = r.work_item_id
        WHERE r.project_id = entity.project_id""",
    ),
    Planted(
        farm,
        "Will the field's drainage water exceed the nitrate limit in the next 30 days?",
        """SELECT count(*) > 0 AS signal FROM treatments t JOIN irrigations i ON i.field_id = t.field_id
        WHERE t.field_id = entity.field_id AND t.product = 'nitrogen_fertiliser'
            AND t.applied_at >= $cutoff - INTERVAL 30 DAY
            AND i.started_at > t.applied_at AND i.started_at <= t.applied_at + INTERVAL 2 DAY""",
    ),
    Planted(
        car_hire,
        "Will the car suffer a tyre failure in the next 30 days?",
        """SELECT year($cutoff) + dayofyear($cutoff) / 365
            - min(2000 + CAST(right(f.sidewall_size_and_dot_code, 2) AS INTEGER)
                + CAST(left(right(f.sidewall_size_and_dot_code, 4), 2) AS INTEGER) / 52) AS signal
        FROM tyre_fittings f WHERE f.car_id = entity.car_id""",
    ),
)
