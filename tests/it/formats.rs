//! What releases stored. Each folder of `cases` has a data directory that one wrote, and for each format
//! of `snapshot save` such a file.

use std::fs;

use crate::support::group::Group;
use crate::support::server::Server;
use crate::support::{repository, wait_for};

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

/// These have been compacted, and have a large zone, of which the log changes one record.
const COMPACTED: [(&str, &str); 2] = [
    ("format-2-compacted", "bc4fedfe2113ba1589e017719f35c973"),
    ("format-3", "832e1b2e027b140f9a21c181843984b8"),
];

fn group_with(folder: &str) -> Group {
    let group = Group::new(&[]);
    fs::create_dir(group.directory("a")).unwrap();
    let stored = fs::read_dir(repository(&format!("tests/cases/{folder}/data"))).unwrap();
    for file in stored.map(Result::unwrap) {
        let copy = group.directory("a").join(file.file_name());
        fs::write(copy, fs::read(file.path()).unwrap()).unwrap();
    }
    group
}

fn check(group: &Group, digest: &str, more: &str) -> Server {
    // A member that turned abnormal would change the digest.
    let server = group.spawn("a", &["--scout-delay=1h"]).ready();
    server.check(
        "web.shop.svc.local.bcs.com A => NOERROR 198.51.100.1 | 198.51.100.2
         api.shop.svc.cluster.local A => NOERROR 10.96.0.7
         job.c.bcscustom.com A        => NOERROR 192.0.2.44",
    );
    server.check(more);
    assert_eq!(server.status()["digest"], digest);
    server
}

#[test]
fn a_data_directory_of_each_format_opens_whole_and_is_marked_as_the_current_one() {
    for (folder, digest, more) in STORED {
        let group = group_with(folder);
        let directory = group.directory("a");
        for _ in 0..2 {
            check(&group, digest, more);
            assert_eq!(fs::read_to_string(directory.join("format")).unwrap(), "3\n");
        }
    }
}

#[test]
fn a_data_directory_of_each_format_with_a_snapshot_opens_whole_and_then_has_that_in_a_file() {
    let more = format!("{}\nmark.big.test A => NOERROR 192.0.2.9", STORED[1].2);
    for (folder, digest) in COMPACTED {
        let group = group_with(folder);
        let server = check(&group, digest, &more);
        // An earlier format is replaced by the next snapshot, which is due at once.
        wait_for(true, || {
            folder == "format-3" || server.status()["snapshotIndex"].as_u64() > Some(24)
        });
        drop(server);
        let server = check(&group, digest, &more);
        assert_eq!(server.logged("while it is loaded").len(), 1, "{folder}");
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
