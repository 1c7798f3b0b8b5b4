//! The options of CoreDNS's directives.

mod answers;
mod cache;
mod certificates;
mod connections;
mod forward;
mod logs;
mod syntax;

use crate::support::process::bcsdns;
use crate::support::server::{Home, Server};

/// A block for the root, with `;` for a line's end.
fn block(lines: &str) -> String {
    format!(". {{\n{}\n}}\n", lines.replace(';', "\n"))
}

fn serve(home: &Home, lines: &str) -> Server {
    home.serve_corefile(&block(lines))
}

/// What `bcsdns check` prints for such a block.
fn check(home: &Home, lines: &str) -> String {
    home.write("Corefile", block(lines));
    let mut command = bcsdns();
    command.current_dir(home.path());
    let output = command
        .args(["check", "--conf", "Corefile"])
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}
