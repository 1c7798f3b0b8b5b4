//! What releases stored. Each folder of `cases` has a data directory and a snapshot that one wrote.

use std::fs;

use crate::support::group::Group;
use crate::support::repository;

/// Each folder, with the digest that its release reported, and what only it answers.
const STORED: [(&str, &str, &str); 2] = [
    ("format-1", "fe6fa336d2005d6ff3139db6177fed24", ""),
    (
        "format-2",
        "f97456aa3180b3b59c561b6744537c8e",
        "db.lab.svc.east.bcs.com A       => NOERROR 10.96.0.9
         db.lab.svc.clusterset.local A   => NOERROR 10.96.0.9",
    ),
];

fn check(group: &Group, digest: &str, more: &str) {
    // A member that turned abnormal would change the digest.
    let server = group.spawn("a", &["--scout-delay=1h"]).ready();
    server.check(
        "web.shop.svc.local.bcs.com A => NOERROR 198.51.100.1 | 198.51.100.2
         api.shop.svc.cluster.local A => NOERROR 10.96.0.7
         job.c.bcscustom.com A        => NOERROR 192.0.2.44",
    );
    server.check(more);
    assert_eq!(server.status()["digest"], digest);
}

#[test]
fn a_data_directory_of_each_format_opens_whole_and_is_marked_as_the_current_one() {
    for (folder, digest, more) in STORED {
        let group = Group::new(&[]);
        let (stored, directory) = (
            repository(&format!("tests/cases/{folder}/data")),
            group.home.path().join("a"),
        );
        fs::create_dir(&directory).unwrap();
        for file in fs::read_dir(stored).unwrap().map(Result::unwrap) {
            fs::write(
                directory.join(file.file_name()),
                fs::read(file.path()).unwrap(),
            )
            .unwrap();
        }
        for _ in 0..2 {
            check(&group, digest, more);
            assert_eq!(fs::read_to_string(directory.join("format")).unwrap(), "3\n");
        }
    }
}

#[test]
fn a_snapshot_of_each_format_is_restored_whole() {
    for (folder, digest, more) in STORED {
        let group = Group::new(&[]);
        group.home.write(
            "snapshot",
            fs::read(repository(&format!("tests/cases/{folder}/snapshot"))).unwrap(),
        );
        group.run("snapshot restore snapshot --data-dir a").unwrap();
        check(&group, digest, more);
    }
}
