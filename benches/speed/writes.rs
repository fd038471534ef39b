//! `import`, `move` and `undo` in turn, beside the same writes from a program that does nothing else.

use crate::lab::Lab;
use crate::measure::{self, Table};
use crate::support::*;
use crate::{assert_managed, bare, binary, pods, setting};

/// Each command's row, that of its bare writes, its flags, and whether it leaves the pods imported.
const COMMANDS: [(&str, &str, &str, bool); 3] = [
    ("import", "the import's bare writes", "import --queuelabel queue", true),
    ("move", "the move's bare writes", "move --to-queue r", true),
    ("undo", "the undo's bare writes", "undo", false),
];

/// Starts afresh with so many pods, and a second queue for them to move to.
fn seed(lab: &Lab, count: usize) {
    lab.reset();
    let namespaces = lab.add_namespaces(0..1);
    lab.cluster.create_all([pods::roomy_queue("other"), local_queue(&namespaces[0], "r", "other")]);
    lab.add_pods(&namespaces, 0..count);
}

fn line(flags: &str) -> String {
    format!("{flags} -n {} --yes", pods::namespace(0))
}

/// What each command writes for one pod.
fn record(lab: &Lab) -> [Value; 3] {
    seed(lab, 1);
    COMMANDS.map(|(_, _, flags, _)| {
        let proxy = Proxy::unguarded(&lab.cluster);
        proxy.run(&line(flags)).exits(0);
        proxy.writes().iter().map(bare::template).collect()
    })
}

pub fn run() {
    let (lab, count) = (Lab::start(), setting("BENCH_PODS", 1000));
    let templates = record(&lab);
    let mut table = Table::new(format!("writes, {count} pods, no controller"));
    for _ in 0..setting("BENCH_RUNS", 3) {
        seed(&lab, count);
        for (name, _, flags, stays) in COMMANDS {
            table.add(name, lab.run(measure::wrapped(&binary(), &line(flags))));
            assert_managed(&lab, &pods::namespace(0), if stays { count } else { 0 });
        }
        if std::env::var_os("BENCH_ALONE").is_some() {
            continue;
        }
        seed(&lab, count);
        for ((_, name, _, stays), templates) in COMMANDS.into_iter().zip(&templates) {
            table.add(name, lab.run(lab.bare_writes(count, templates)));
            assert_managed(&lab, &pods::namespace(0), if stays { count } else { 0 });
        }
    }
    table.print();
}
