use std::io::Write;
use std::time::{Duration, Instant};

use crate::model::Name;
use crate::testing::answers::{check, rig_with};
use crate::testing::read_corefile;

/// Checks the answers of a block with these lines, whose root has `zone` in the file `db`.
/// Returns the warnings.
#[track_caller]
fn check_with(lines: &str, zone: &str, table: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("db"), zone).unwrap();
    let text = format!(". {{\n{lines}\nroot {}\n}}", folder.path().display());
    let config = read_corefile(folder.path(), text).unwrap();
    let warnings = Vec::from_iter(config.warnings.clone()).join("\n");
    check(&rig_with(config), table);
    warnings
}

#[test]
fn a_name_that_a_file_lacks_is_denied_unless_it_falls_through_and_replicated_zones_come_first() {
    let warnings = check_with(
        "file db a.test b.test example.test {\nfallthrough b.test\nreload_by_mtime\n}",
        "@ 60 SOA ns me 1 1 1 1 9\nmail A 192.0.2.9\na.bare TXT x\nloop CNAME loop",
        "mail.b.test A        => NOERROR 192.0.2.9
         mail.b.test TXT      => NOERROR soa b.test. 9
         www.a.test A         => NXDOMAIN soa a.test. 9
         www.b.test A         => SERVFAIL
         bare.a.test A        => NOERROR soa a.test. 9
         bare.b.test A        => SERVFAIL
         loop.a.test A        => NOERROR loop.a.test.
         mail.example.test A  => NOERROR 192.0.2.25",
    );
    assert_eq!(warnings, "");
}

#[test]
fn a_file_whose_zone_is_within_the_blocks_takes_only_its_own_names() {
    let warnings = check_with(
        "file db\nforward . 192.0.2.1",
        "$ORIGIN a.test.\n@ 60 SOA ns me 1 1 1 1 9\n NS ns\nmail A 192.0.2.9",
        "mail.a.test A => NOERROR 192.0.2.9\nmail.b.test A => REFUSED",
    );
    assert_eq!(warnings, "");
}

#[test]
fn one_soa_record_does_for_each_zone_that_a_file_is_served_as() {
    let warnings = check_with(
        "file db a.test b.test",
        "a.test. 60 SOA ns me 1 1 1 1 9\nx.a.test. A 192.0.2.1\ny.b.test. A 192.0.2.2",
        "x.a.test A => NOERROR 192.0.2.1
         y.b.test A => NOERROR 192.0.2.2
         x.b.test A => NXDOMAIN soa b.test. 9",
    );
    let expected = "db:1: the SOA record is for a.test., and is taken for that of b.test.";
    assert!(warnings.contains(expected), "{warnings}");
}

#[test]
fn a_missing_file_fails_only_its_own_names_unless_it_would_never_be_read() {
    let warnings = check_with(
        "file absent a.test\nfile db b.test",
        "@ 60 SOA ns me 1 1 1 1 9\n A 192.0.2.1",
        "a.test A => SERVFAIL\nb.test A => NOERROR 192.0.2.1",
    );
    assert!(warnings.contains("names in a.test. get SERVFAIL until"));
    let folder = tempfile::tempdir().unwrap();
    let error = read_corefile(folder.path(), ". {\nfile absent {\nreload 0\n}\n}");
    assert!(error.err().unwrap().to_string().contains("No such file"));
}

#[test]
fn a_cname_is_followed_within_its_file_whatever_else_would_take_the_target() {
    check_with(
        "file db a.test\nrewrite name regex ^w.*\\.a\\.test www.a.test\nhosts /dev/null {\n192.0.2.66 web.a.test\n192.0.2.7 absent.a.test\nfallthrough\n}",
        "@ 60 SOA ns me 1 1 1 1 9\nwww CNAME via\nvia CNAME web\nweb A 192.0.2.1\nout CNAME absent",
        "wide.a.test A  => NOERROR via.a.test., web.a.test., 192.0.2.1
         via.a.test TXT => NOERROR web.a.test. soa a.test. 9
         out.a.test A   => NOERROR absent.a.test., 192.0.2.7",
    );
}

#[test]
fn a_write_to_an_included_file_at_any_moment_of_a_load_is_served_at_once_or_by_the_next() {
    let (folder, origin) = (tempfile::tempdir().unwrap(), "a.test".parse().unwrap());
    let [path, included] = ["db", "hosts"].map(|name| folder.path().join(name));
    std::fs::write(&path, "@ 60 SOA ns me 1 1 1 1 9\n$INCLUDE hosts").unwrap();
    let hosts = String::from_iter((0..5000).map(|n| format!("h{n} A 192.0.2.1\n")));
    let load = |files: &mut _| super::load::zone(files, &path, &origin, Duration::from_secs(1));
    std::fs::write(&included, &hosts).unwrap();
    let began = Instant::now();
    load(&mut Default::default()).unwrap();
    let took = began.elapsed();

    for tenths in 0..10 {
        let mut files = Default::default();
        std::fs::write(&included, &hosts).unwrap();
        let (_held, problem) = std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(took * tenths / 10);
                let mut file = std::fs::File::options()
                    .append(true)
                    .open(&included)
                    .unwrap();
                file.write_all(b"late A 192.0.2.2\n").unwrap();
            });
            load(&mut files).unwrap()
        });
        assert!(problem.is_none(), "{problem:?}");
        let (zone, late) = (
            load(&mut files).unwrap().0,
            "late.a.test".parse::<Name>().unwrap(),
        );
        assert!(zone.node(late.as_ref()).is_some(), "{tenths}");
    }
}
