//! Times rlaunch beside its peers, and prints the tables of docs/performance.md.
//!
//! It needs root, and what `.ci/run` installs. Arguments choose among its parts.

mod baseline;
mod chart;
mod failures;
mod footprint;
mod growth;
mod inputs;
mod measure;
mod peers;
mod preparation;
mod recovery;
mod scripted;
mod simulated;
mod tasks;

const PARTS: [(&str, fn()); 10] = [
    ("peers", peers::run),
    ("footprint", footprint::run),
    ("growth", growth::run),
    ("inputs", inputs::run),
    ("failures", failures::run),
    ("preparation", preparation::run),
    ("recovery", recovery::run),
    ("tasks", tasks::run),
    ("million", tasks::run_a_million),
    ("simulated", simulated::run),
];

fn main() {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    for (name, run) in PARTS {
        if words.is_empty() || words.iter().any(|word| word == name) {
            println!("\n## {name}\n");
            run();
        }
    }
}
