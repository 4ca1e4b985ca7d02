description: Two hours before it is due to leave New York, will a flight arrive more than 15 minutes late?
entity: flights
horizon: 1 day
# One flight in five gets a label, which keeps the demo short. Features still see them all.
sql: >
  SELECT flight_id, listed_at AS cutoff, arrival_delay > 15 AS label
  FROM flights
  WHERE arrival_delay IS NOT NULL AND flight_id % 5 = 0
