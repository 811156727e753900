-- A source for orders.yaml: psql "$DATABASE_URL" -f orders.sql
create table orders (
    id bigint primary key,
    customer text not null,
    status text not null,
    total numeric(10, 2) not null,
    placed_at timestamptz not null,
    updated_at timestamptz not null
);
create index on orders (updated_at);

insert into orders values
    (1, 'mill', 'shipped', 120.00, '2026-02-27 09:00Z', '2026-02-28 14:00Z'),
    (2, 'forge', 'open', 35.50, '2026-02-28 16:30Z', '2026-02-28 16:30Z'),
    (3, 'bakery', 'open', 8.25, '2026-03-01 22:00Z', '2026-03-01 22:00Z');
