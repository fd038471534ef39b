//! Runs the real executor and Kueue's real protocols against a model of Kueue, under seeded schedules in virtual time.
//!
//! ```text
//! schedule   what a seed decides           play      makes the runs, through `wiring`, with or without a `safeguard`
//! network    delays and loses requests     world     serves each `request` from the `store` of `objects`
//! manager    Kueue, acting by its `rules`  referee   says what went wrong
//! ```
//!
//! `SIMULATION_SEEDS=0..5000` plays more schedules, and `SIMULATION_SEEDS=17..18` one of them again.

mod manager;
mod network;
mod objects;
mod play;
mod referee;
mod request;
mod rules;
mod safeguard;
mod schedule;
mod store;
mod wiring;
mod world;

use std::ops::Range;
use std::time::Duration;

use self::play::{Played, play};
use self::safeguard::Safeguard;
use self::schedule::{Act, Schedule};

const SEEDS: Range<u64> = 0..100;
/// How many schedules a safeguard gets to show that it is needed. Most take one or two, and a race some twenty.
const TRIES: usize = 200;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SIMULATION_SEEDS") else { return SEEDS };
    let (first, end) = range.split_once("..").expect("SIMULATION_SEEDS is written as 0..5000");
    first.parse().unwrap()..end.parse().unwrap()
}

fn goes_well(schedule: &Schedule) -> bool {
    play(schedule, None).findings.is_empty()
}

fn tell(schedule: &Schedule) -> String {
    let Played { findings, story } = play(schedule, None);
    format!("{findings:?}\n{schedule:?}\n{story}")
}

fn schedules_for(safeguard: Safeguard) -> impl Iterator<Item = Schedule> {
    (0..).map(Schedule::draw).filter(move |schedule| safeguard.is_tested_by(schedule)).take(TRIES)
}

/// The schedule that does harm without the step is played with it too, so taking it out of the product fails here.
fn assert_needed(safeguard: Safeguard) {
    let harmful = schedules_for(safeguard).find(|schedule| play(schedule, Some(safeguard)).did_harm());
    let schedule = harmful.unwrap_or_else(|| panic!("no schedule does harm without {safeguard:?}"));
    assert!(goes_well(&schedule), "even with {safeguard:?}: {}", tell(&schedule));
}

#[test]
fn no_schedule_harms_work_and_calm_runs_finish_their_job() {
    let failing = Vec::from_iter(seeds().filter(|&seed| !goes_well(&Schedule::draw(seed))));
    assert!(failing.is_empty(), "seeds {failing:?} fail, the first like this: {}", tell(&Schedule::draw(failing[0])));
}

#[test]
fn no_move_harms_work_or_lets_its_quota_go() {
    let failing = Vec::from_iter(seeds().filter(|&seed| !goes_well(&Schedule::draw_move(seed))));
    assert!(
        failing.is_empty(),
        "seeds {failing:?} fail, the first like this: {}",
        tell(&Schedule::draw_move(failing[0]))
    );
}

/// The harm has to come from the move, so the closing undo is left out, and so are schedules with a rival.
#[test]
fn a_move_needs_each_step_of_its_order() {
    for safeguard in [Safeguard::Bridge, Safeguard::DisarmFirst, Safeguard::Pause] {
        let alone = (0..).map(Schedule::draw_move).filter(|schedule| !schedule.acts.iter().any(Act::has_rival));
        let does_harm = |mut schedule: Schedule| {
            schedule.acts.pop();
            play(&schedule, Some(safeguard)).did_harm() && goes_well(&schedule)
        };
        assert!(alone.filter(|it| safeguard.is_tested_by(it)).take(TRIES).any(does_harm), "{safeguard:?}");
    }
}

/// In each, a controller starts while the bridge is being made.
#[test]
fn a_bridge_is_never_left_to_the_scheduler() {
    for schedule in [115, 787].map(Schedule::draw_move) {
        assert!(goes_well(&schedule), "{}", tell(&schedule));
    }
}

/// In each, an outage keeps one import from marking another's Workload, whose label is on its way.
#[test]
fn an_outage_is_no_reason_to_do_without_a_mark() {
    for schedule in [5818, 6715, 8897].map(Schedule::draw) {
        assert!(goes_well(&schedule), "{}", tell(&schedule));
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for schedule in (0..3).map(Schedule::draw) {
        assert_eq!(play(&schedule, None).story, play(&schedule, None).story);
    }
}

#[test]
fn an_import_needs_each_step_of_its_order() {
    use Safeguard::*;
    [LabelLast, CreateInactive, Fence, ReadAgain, Prepare].into_iter().for_each(assert_needed);
}

#[test]
fn an_import_needs_to_know_what_it_writes_to() {
    use Safeguard::*;
    [Equivalence, Ownership, Preconditions].into_iter().for_each(assert_needed);
}

#[test]
fn an_import_needs_to_mind_a_controller_that_starts() {
    [Safeguard::SecondLook, Safeguard::Restart].into_iter().for_each(assert_needed);
}

#[test]
fn two_runs_need_their_marks() {
    [Safeguard::Join, Safeguard::Seal].into_iter().for_each(assert_needed);
}

#[test]
fn an_undo_needs_each_step_of_its_order() {
    [Safeguard::DisarmFirst, Safeguard::Pause].into_iter().for_each(assert_needed);
}

/// This is a known gap. It shows that the pause works because it is long enough, and for no other reason.
#[test]
fn a_view_of_the_pods_that_lags_by_more_than_the_pause_does_harm() {
    let harms = |mut schedule: Schedule| {
        schedule.setting.work_lag = Duration::from_secs(35);
        play(&schedule, None).did_harm()
    };
    assert!(schedules_for(Safeguard::Pause).any(harms));
}
