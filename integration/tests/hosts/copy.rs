//! Hosts where rlaunch is not installed. They all share one home directory.

use std::os::unix::fs::MetadataExt;

use rlaunch_integration::{Launch, Testbed, binary};

/// Its ssh logs each host that it is run for.
fn bed(hosts: usize) -> Testbed {
    let bed = Testbed::new(hosts);
    (2..=hosts).for_each(|host| bed.uninstall_rlaunch(host));
    bed.script(
        "ssh",
        r#"for word; do host=$last; last=$word; done; echo $host >>log; exec /usr/bin/ssh "$@""#,
    );
    bed
}

#[test]
#[ignore = "needs root and sshd"]
fn launches_at_once_leave_one_private_copy_which_the_next_uses_at_no_cost() {
    let bed = bed(4);
    for job in [(); 2].map(|()| bed.rlaunch("-H host[2-4] hostname").start()) {
        assert_eq!(job.finish().succeeds().sorted_lines(), ["host2", "host3", "host4"]);
    }
    let cache = bed.path(".cache/rlaunch");
    let [copy] = &Vec::from_iter(std::fs::read_dir(&cache).unwrap().flatten())[..] else {
        panic!("not one file")
    };
    assert!(std::fs::read(copy.path()).unwrap() == std::fs::read(binary()).unwrap());
    assert_eq!(
        [&cache, &copy.path()].map(|path| path.metadata().unwrap().mode() & 0o777),
        [0o700; 2]
    );
    bed.write("log", "");
    bed.rlaunch("-H host[2-4] true").run().succeeds();
    assert_eq!(bed.read("log").lines().count(), 3);

    std::fs::write(copy.path(), "damaged").unwrap();
    bed.rlaunch("-H host2 true").run().succeeds();
}

#[test]
#[ignore = "needs root and sshd"]
fn another_build_at_the_same_path_is_not_used() {
    let bed = bed(2);
    let (mut other, id) = (std::fs::read(binary()).unwrap(), b"\x03\0\0\0GNU\0");
    let at = other.windows(id.len()).position(|bytes| bytes == id).unwrap() + id.len();
    other[at] ^= 1;
    bed.write("other", other);
    let path = binary().canonicalize().unwrap();
    bed.on(2, &format!("install other {}", path.display()));
    let run = |options: &str| {
        bed.rlaunch(&format!("-H host2 {options} sh -c 'readlink /proc/$PPID/exe'"))
            .run()
            .succeeds()
            .stdout
    };
    assert_eq!(
        run(&format!("--set launch.binary={}", path.display())).trim(),
        path.display().to_string()
    );
    assert!(run("").contains("/.cache/rlaunch/"));
}

#[test]
#[ignore = "needs root, sshd, tcsh and fish"]
fn any_login_shell_will_do() {
    let bed = bed(2);
    for shell in ["dash", "tcsh", "fish"] {
        bed.script(
            "agent",
            &format!(
                r#"printf %s "$2" >line; exec /usr/bin/ssh $1 'exec {shell} -c "$(cat ~/line)"'"#
            ),
        );
        let cache = format!("--set 'launch.cache=~/a cache/$for {shell}'");
        bed.rlaunch(&format!("-H host2 --launch-agent agent {cache} true")).run().succeeds();
        assert!(bed.path(&format!("a cache/$for {shell}")).exists());
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_cannot_take_the_copy_says_why_and_keeps_none_of_it() {
    let bed = bed(5);
    let loader = "rlaunch: /lib/libc.so.6: version `GLIBC_2.34' not found (required by rlaunch)";
    bed.write("complaint", loader);
    bed.script("arm", "echo Linux other64");
    // The copy becomes a stand-in for what an old loader does with it.
    bed.script(
        "age",
        r#"echo 'cat ~/complaint >&2; exit 1' >"$2"; /usr/bin/perl -e 'chmod 0700, @ARGV' "$2""#,
    );
    for (host, setup) in [
        (2, "mount --bind bin/arm /usr/bin/uname"),
        (3, "mount --bind bin/age /usr/bin/chmod"),
        (4, "mount -t tmpfs -o noexec none /run/cache"),
        (5, "mount -t tmpfs -o size=64k none /run/cache"),
    ] {
        bed.on(host, &format!("mkdir /run/cache; {setup}"));
    }
    for (host, words) in [
        (2, "it is Linux other64, and this rlaunch is built for"),
        (3, "its libc is older than the GLIBC_2.34"),
        (4, "/run/cache, which may be mounted noexec"),
        (5, "No space left on device"),
    ] {
        bed.write("log", "");
        let job = bed.rlaunch(&format!("-H host{host} --set launch.cache=/run/cache true")).run();
        job.ends(125, &[&format!("host{host}: "), words]);
        assert_eq!(bed.read("log").lines().count(), 2);
        bed.on(host, "[ -z \"$(ls /run/cache)\" ]");
    }
}
