//! Runs a whole test in network and mount namespaces of its own.

use super::process::command;
use super::server::Home;

const INSIDE: &str = "BCSDNS_TEST_INSIDE";
/// The link /etc/resolv.conf may lead into /run.
const MOUNTS: &str = "mount -t tmpfs none /run && file=$(readlink -m /etc/resolv.conf) && mkdir -p \"${file%/*}\" && \
                      { [ -e \"$file\" ] || touch \"$file\"; } && mount --bind resolv.conf \"$file\"";

/// Runs this test again in new namespaces, and returns false; or in there, true.
pub fn is_inside(test: &str) -> bool {
    if std::env::var_os(INSIDE).is_some() {
        shell(&Home::new(), "ip link set lo up");
        return true;
    }
    let mut again = command("unshare");
    again
        .args(["--map-root-user", "--net", "--mount"])
        .arg(std::env::current_exe().unwrap());
    again.envs(std::env::vars().filter(|(name, _)| name.starts_with("BCSDNS_TEST_")));
    let output = again
        .args(["--ignored", "--nocapture", "--exact", test])
        .env(INSIDE, "1")
        .output()
        .expect("unshare");
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    println!("{text}");
    assert!(output.status.success() && text.contains(" 1 passed"));
    false
}

pub fn shell(home: &Home, script: &str) {
    let output = command("sh")
        .current_dir(home.path())
        .args(["-c", script])
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

/// Also makes /run empty and writable.
pub fn mount_resolv_conf(home: &Home, text: &str) {
    assert!(std::env::var_os(INSIDE).is_some());
    home.write("resolv.conf", text);
    shell(home, MOUNTS);
}
