tables:
  airlines:
    primary_key: [carrier]
  airports:
    primary_key: [airport]
  planes:
    primary_key: [tail_number]
  weather:
    primary_key: [airport, reported_at]
    time: reported_at
    foreign_keys:
      - {columns: [airport], references: airports}
  flights:
    primary_key: [flight_id]
    time: listed_at
    foreign_keys:
      - {columns: [carrier], references: airlines}
      - {columns: [tail_number], references: planes}
      - {columns: [origin], references: airports}
      - {columns: [destination], references: airports}
    known_at:
      departure_delay: departed_at
      arrival_delay: arrived_at
