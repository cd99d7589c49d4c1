//! Cuts a stack down to what like ranks have in common, and picks the function to name it by.

use rlaunch_wire::inspection::Place;

use super::tools::Frame;

const MAX_FRAMES: usize = 64;
/// Stands for a function whose name is not known.
const UNNAMED: &str = "??";

/// `known` is what can be said without a stack. `frames` are innermost first.
pub(super) fn locate(known: Place, mut frames: Vec<Frame>) -> Place {
    while frames.pop_if(|frame| is_start_up(frame)).is_some() {}

    let is_running = known.state == "running";
    let collective = frames.iter().rposition(is_collective);
    let own = frames.iter().position(|frame| frame.is_own && frame.function.is_some());
    // Without a name of the program's own, a rank that waits is known by the call that it waits in.
    let innermost =
        if is_running { None } else { frames.iter().position(|frame| frame.function.is_some()) };
    let Some(named) = collective.or(own).or(innermost) else { return known };

    // Further in, a rank that runs or polls is somewhere else at each look.
    let is_in_collective = collective.is_some();
    let first_shown = if is_in_collective || is_running { named } else { 0 };
    let mut shown: Vec<String> = frames[first_shown..].iter().map(describe).collect();
    shown.dedup_by(|a, b| a == b && a == UNNAMED);
    shown.truncate(MAX_FRAMES);

    let is_polling = is_in_collective && (is_running || known.state == "sleeping");
    Place {
        state: if is_polling { "waiting".into() } else { known.state },
        function: frames[named].function.clone(),
        frames: shown,
        is_waiting: known.is_waiting || is_in_collective,
        ..known
    }
}

/// Whether an outermost frame is one that comes before `main`.
fn is_start_up(frame: &Frame) -> bool {
    frame.function.as_ref().is_none_or(|name| name == "_start" || name.starts_with("__libc_start"))
}

/// Whether it is a call into MPI, from C or Fortran, or into PyTorch's collectives.
fn is_collective(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default();
    if let Some(source) = &frame.source {
        return source.contains("distributed_c10d.py");
    }
    !frame.is_own && ["MPI_", "mpi_", "pmpi_"].iter().any(|prefix| name.starts_with(prefix))
}

fn describe(frame: &Frame) -> String {
    let function = frame.function.as_deref().unwrap_or(UNNAMED);
    match &frame.source {
        Some(source) => format!("{function} ({source})"),
        None => function.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The program's own functions begin with a dot.
    fn place(state: &str, stack: &str) -> (String, String, String) {
        let frames = stack.split(' ').map(|name| Frame {
            function: Some(name.trim_start_matches('.').to_owned()).filter(|name| !name.is_empty()),
            source: None,
            is_own: name.starts_with('.'),
        });
        let place = locate(Place { state: state.into(), ..Place::default() }, frames.collect());
        (place.state, place.function.unwrap_or_default(), place.frames.join(" "))
    }

    #[test]
    fn only_what_stays_the_same_is_kept() {
        for (state, stack, expected) in [
            (
                "running",
                "poll progress MPI_Barrier .main __libc_start_main ._start",
                ("waiting", "MPI_Barrier", "MPI_Barrier main"),
            ),
            (
                "stopped",
                "MPI_Wait MPI_Barrier .main",
                ("stopped", "MPI_Barrier", "MPI_Barrier main"),
            ),
            ("running", "sin .solve .main", ("running", "solve", "solve main")),
            (
                "sleeping",
                "nanosleep sleep .solve .main",
                ("sleeping", "solve", "nanosleep sleep solve main"),
            ),
            (
                "sleeping",
                "syscall read . . __libc_start_main .",
                ("sleeping", "syscall", "syscall read"),
            ),
            ("running", ". .", ("running", "", "")),
        ] {
            let found = place(state, stack);
            assert_eq!((&*found.0, &*found.1, &*found.2), expected, "{stack}");
        }
    }
}
