//! Runs the real protocol against a model of Kueue under seeded schedules: lagging caches, lost and refused
//! requests, crashes, preemption, a controller that starts or restarts, a second importer, and an undo.
//! Broken variants show that the model can kill.

mod importer;
mod world;

use fastrand::Rng;

use self::importer::{Importer, Variant};
use self::world::{Pod, World};
use super::order::Action;

const SCHEDULES: u64 = 12_000;

/// Runs a first run, and in a rough race maybe a rival import, to their end.
/// The first crashes, and starts afresh, after `rough` of its steps.
fn race(world: &mut World, undoing: bool, rough: Option<u64>, rng: &mut Rng, variant: Variant) -> Option<Action> {
    let (mut first, mut rival) = (Importer::new(world, undoing), Importer::new(world, false));
    rival.ended = (rough.is_none() || rng.bool()).then_some(Action::Done);
    world.roles_may_go |= undoing && rival.ended.is_none();
    let (faults, lag, mut steps) = (if rough.is_some() { 10 } else { 0 }, rng.u8(2..9), 0);
    // The rival may set out late, and may stall for long between a read and its write.
    let (delay, pace) = (rng.u64(..20), rng.u8(1..8));
    for _ in 0..50_000 {
        match rng.u8(..20) {
            _ if first.ended.is_some() && rival.ended.is_some() => return first.ended,
            0 if rough.is_some() => world.weather(rng),
            turn if turn <= lag && world.live => world.controller(rng),
            _ if (steps >= delay || first.ended.is_some()) && rng.u8(..=pace) == 0 => {
                rival.step(world, rng, faults, variant)
            }
            _ => {
                first.step(world, rng, faults, variant);
                steps += 1;
                if rough == Some(steps) {
                    first = Importer::new(world, undoing);
                }
            }
        }
    }
    assert!(variant != Variant::Real, "the protocol did not end");
    None
}

/// Says whether a pod was harmed. With the real protocol it also asserts that calm runs finish the job.
fn harms(seed: u64, variant: Variant) -> bool {
    let mut rng = Rng::with_seed(seed);
    let size = [1, 1, 3][seed as usize % 3];
    let mut world =
        World { group: size > 1, pods: vec![Pod::default(); size], retention: rng.bool(), ..World::default() };
    if rng.bool() {
        world.start_controller();
    }
    let crash = Some(1 + seed / 3 % 40);
    race(&mut world, false, crash, &mut rng, variant);
    // An undo may come at any point of an import, or after its end.
    if rng.bool() {
        let ended = race(&mut world, false, None, &mut rng, variant);
        if variant == Variant::Real && !world.preempted && world.pods.iter().all(|pod| !pod.gone) {
            assert_eq!(ended, Some(Action::Done), "seed {seed}");
            assert!(
                world.pods.iter().all(|pod| pod.armed) && world.workload.is_some_and(|w| w.state.sound()),
                "seed {seed}"
            );
        }
    }
    race(&mut world, true, crash, &mut rng, variant);
    let ended = race(&mut world, true, None, &mut rng, variant);
    if !world.live {
        world.start_controller();
    }
    (0..50).for_each(|_| world.controller(&mut rng));
    if variant == Variant::Real {
        let is_clean = |pod: &Pod| pod.gone || !(pod.armed || pod.has_record || pod.seal.is_some());
        assert_eq!(ended, Some(Action::Done), "seed {seed}");
        assert!(world.workload.is_none() && world.pods.iter().all(is_clean), "seed {seed}");
    }
    world.harmed
}

#[test]
fn no_schedule_harms_a_pod() {
    assert_eq!((0..SCHEDULES).find(|&seed| harms(seed, Variant::Real)), None);
}

#[test]
fn with_any_one_step_taken_away_some_schedule_does() {
    use Variant::*;
    for variant in [NoFence, LabelFirst, CreateActive, NoPause, NoLook, NoRestart, NoJoin, NoSeal] {
        assert!((0..SCHEDULES).any(|seed| harms(seed, variant)), "{variant:?}");
    }
}
