//! The job queue, with real workers. Each test that is listed here runs with its state in SQLite
//! and in PostgreSQL.

mod api;
mod campaign;
mod faults;
mod queue;
mod rig;
mod schedules;

use crate::servers::Kind;

pub use queue::receive;
pub use rig::Rig;

macro_rules! on_both {
    ($($file:ident::$test:ident,)*) => {
        mod sqlite {$(
            #[test]
            fn $test() {
                super::$file::$test(super::Rig::new(super::Kind::Sqlite));
            }
        )*}

        mod postgres {$(
            #[test]
            fn $test() {
                super::$file::$test(super::Rig::new(super::Kind::Postgres));
            }
        )*}
    };
}

on_both! {
    queue::a_run_waits_for_room_and_is_not_starved,
    queue::load_spreads_and_exclusive_runs_take_turns,
    queue::a_failure_is_retried_elsewhere_and_reported,
    queue::a_run_is_cancelled_or_times_out,
    queue::a_cancelled_run_commits_nothing_before_its_worker_knows,
    queue::a_worker_drains,
    faults::a_killed_workers_run_moves,
    faults::a_worker_that_wakes_up_late_commits_nothing,
    faults::runs_outlast_an_outage_of_the_database,
    faults::what_a_killed_run_has_staged_goes,
    schedules::missed_ticks_follow_their_policy_and_fire_once,
    schedules::a_restored_state_lands_no_tick_again,
    schedules::a_table_is_compacted_beside_its_loads,
    campaign::every_row_lands_once,
}
