"""The planted databases on which prompts may be tuned."""

from string import digits

import numpy as np
import pandas as pd

from relforge.evals.planted.world import HORIZON, HOUR, ROWS, Planted, World
from relforge.evals.synthetic import moments

TAKEOVER = ("password_reset", "payee_added", "transfer_sent")


def pools(world: World) -> tuple[np.ndarray, np.ndarray]:
    """A ratio: too little active chlorine for the number of swimmers. Pools differ far more in size than in that."""
    random = world.random
    size, filter_age = random.lognormal(0, 0.9, ROWS), random.integers(0, 15, ROWS)
    strength = np.array([12, 14, 35, 56, 62, 65, 70, 90])
    world.table(
        "chlorine_products",
        "product_id",
        form=["liquid", "liquid", "powder", "granules", "granules", "granules", "tablets", "tablets"],
        available_chlorine_percent=strength,
        price_per_kg=random.uniform(1, 9, len(strength)).round(2),
    )
    world.entities(
        "pools",
        "pool_id",
        "contract_started_at",
        venue=world.choice(ROWS, "hotel", "school", "gym", "campsite", "municipal"),
        setting=world.choice(ROWS, "indoor", "outdoor"),
        filter_age_years=filter_age,
        depth_m=random.uniform(1, 3, ROWS).round(1),
    )
    owner, day = world.regular(9, 15)
    swimmers = 1 + random.poisson(120 * size[owner] * random.gamma(6, 1 / 6, len(owner)))
    world.events(
        "attendance",
        "attendance_id",
        "counted_at",
        owner,
        day,
        swimmers=swimmers,
        water_temperature_c=random.normal(28, 1.5, len(owner)).round(1),
        counted_by=world.choice(len(owner), "turnstile", "reception", "lifeguard"),
    )
    load = world.total(owner, day, swimmers)
    owner, day = world.regular(8, 13)
    usual = random.integers(len(strength), size=ROWS)[owner]
    product = np.where(random.random(len(owner)) < 0.6, usual, random.integers(len(strength), size=len(owner)))
    active = world.spread(owner, day, load * 0.01 * random.lognormal(0, 0.16, ROWS))
    kilograms = (active * 100 / strength[product]).round(3)
    world.events(
        "doses",
        "dose_id",
        "dosed_at",
        owner,
        day,
        product_id=product,
        product_kg=kilograms,
        method=world.choice(len(owner), "by_hand", "pump", "feeder"),
    )
    chlorine = world.total(owner, day, kilograms * strength[product] / 100)
    owner, day = world.scattered(4)
    world.events(
        "service_visits",
        "visit_id",
        "visited_at",
        owner,
        day,
        job=world.choice(len(owner), "vacuum", "backwash", "tile_repair", "heater_check", "lighting"),
        minutes=random.integers(15, 180, len(owner)),
    )
    return np.log(load / chlorine), filter_age


def bank(world: World) -> tuple[np.ndarray, np.ndarray]:
    """A sequence: a password reset, a new payee and a transfer within a day. The other accounts have it backwards."""
    random = world.random
    age = random.integers(18, 85, ROWS)
    world.table("branches", "branch_id", region=world.choice(40, "north", "south", "east", "west"))
    world.entities(
        "accounts",
        "account_id",
        "opened_at",
        branch_id=random.integers(40, size=ROWS),
        holder_age=age,
        plan=world.choice(ROWS, "basic", "plus", "premium"),
    )
    steps = random.uniform(-26, -4, (ROWS, 1)) + random.uniform(0.05 * HOUR, HOUR, (ROWS, 3)).cumsum(axis=1)
    steps = np.where(random.random((ROWS, 1)) < 0.3, steps, steps[:, ::-1])
    routine = ("login", "balance_viewed", "statement_downloaded", "card_pin_viewed")
    # Routine events just before the cutoff keep the three steps out of the latest rows.
    (usual, usual_day), (late, late_day) = world.scattered(13), world.scattered(6, -3, 0)
    owner, day = np.r_[np.repeat(world.everyone, 3), usual, late], np.r_[steps.ravel(), usual_day, late_day]
    action = np.r_[
        np.tile(TAKEOVER, ROWS),
        world.choice(len(usual), *routine, *TAKEOVER, "login", "transfer_sent", "address_changed"),
        world.choice(len(late), *routine),
    ]
    world.events(
        "online_activity",
        "activity_id",
        "occurred_at",
        owner,
        day,
        action=action,
        channel=world.choice(len(owner), "ios_app", "android_app", "browser"),
        seconds_on_page=random.integers(3, 240, len(owner)),
    )
    seen = pd.DataFrame({"owner": owner, "day": day, "action": action})[day <= 0]
    reset, payee, transfer = (seen[seen.action == step].set_index("owner").day.rename(step) for step in TAKEOVER)
    chains = reset.reset_index().merge(payee.reset_index()).merge(transfer.reset_index())
    taken = chains.query("password_reset < payee_added < transfer_sent <= password_reset + 1").owner
    owner, day = world.scattered(6)
    world.events(
        "card_payments",
        "payment_id",
        "paid_at",
        owner,
        day,
        amount=random.lognormal(3, 1, len(owner)).round(2),
        merchant_type=world.choice(len(owner), "groceries", "fuel", "travel", "restaurants", "electronics"),
    )
    return np.isin(world.everyone, taken), age


def pharmacy(world: World) -> tuple[np.ndarray, np.ndarray]:
    """A code: the expiry date, field (17) of a GS1 barcode, of some delivery falls within the horizon."""
    random, medicines = world.random, 300
    medicine, shelf = random.integers(medicines, size=ROWS), random.integers(10, 120, ROWS)
    world.table("branches", "branch_id", location=world.choice(60, "high_street", "hospital", "village", "mall"))
    world.table(
        "medicines",
        "medicine_id",
        form=world.choice(medicines, "tablets", "syrup", "cream", "drops", "inhaler"),
        pack_price=random.lognormal(2, 0.8, medicines).round(2),
    )
    world.entities(
        "stock_lines",
        "stock_line_id",
        "listed_at",
        branch_id=random.integers(60, size=ROWS),
        medicine_id=medicine,
        shelf_capacity_packs=shelf,
    )
    owner, day = world.regular(4, 8)
    short = random.random(len(owner)) < 0.07
    days_left = np.where(short, random.integers(13, HORIZON, len(owner)), random.integers(45, 700, len(owner)))
    expiry = pd.DatetimeIndex(moments(world.cutoff[owner] + days_left)).strftime("%y%m%d")
    items = np.array(world.codes(medicines, 12, digits))[medicine[owner]]
    lots = world.codes(len(owner), 7)
    world.events(
        "deliveries",
        "delivery_id",
        "received_at",
        owner,
        day,
        packs=random.integers(5, 60, len(owner)),
        wholesaler=world.choice(len(owner), "national", "regional", "direct"),
        gs1_barcode_text=[f"(01)05{i} (17){e} (10){lot}" for i, e, lot in zip(items, expiry, lots, strict=True)],
    )
    expiring = world.total(owner, day, short) > 0
    owner, day = world.scattered(14)
    world.events(
        "sales",
        "sale_id",
        "sold_at",
        owner,
        day,
        packs=random.geometric(0.3, len(owner)),
        payer=world.choice(len(owner), "patient", "insurer", "care_home"),
    )
    return expiring, shelf


DEVELOPMENT = (
    Planted(
        pools,
        "Will the pool fail a water hygiene test in the next 30 days?",
        """SELECT ln((SELECT sum(a.swimmers) FROM attendance a WHERE a.pool_id = entity.pool_id)
            / sum(d.product_kg * p.available_chlorine_percent / 100)) AS signal
        FROM doses d JOIN chlorine_products p ON p.product_id = d.product_id WHERE d.pool_id = entity.pool_id""",
    ),
    Planted(
        bank,
        "Will the holder report in the next 30 days that a fraudster has taken over the account?",
        """SELECT count(*) > 0 AS signal FROM online_activity r
        JOIN online_activity p ON p.account_id = r.account_id AND p.occurred_at > r.occurred_at
        JOIN online_activity t ON t.account_id = r.account_id AND t.occurred_at > p.occurred_at
        WHERE r.account_id = entity.account_id AND r.action = 'password_reset' AND p.action = 'payee_added'
            AND t.action = 'transfer_sent' AND t.occurred_at <= r.occurred_at + INTERVAL 1 DAY""",
    ),
    Planted(
        pharmacy,
        "Will the pharmacy have to write off packs of this stock line in the next 30 days?",
        r"""SELECT min(strptime(regexp_extract(d.gs1_barcode_text, '\(17\)(\d{6})', 1), '%y%m%d'))
            <= $cutoff + INTERVAL 30 DAY AS signal
        FROM deliveries d WHERE d.stock_line_id = entity.stock_line_id""",
    ),
)
