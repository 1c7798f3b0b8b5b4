//! `ratelimit`: how many queries a second one client may send to the whole server. The transports
//! apply it, so it also counts the queries that get a cached reply.

use super::Registration;
use crate::config::Diagnostic;
use crate::config::corefile::{Directive, Line, Parser};

pub const PLUGIN: Registration =
    Registration::directive_only(Directive::new(&["ratelimit"], read).without_handler());

fn read(parser: &mut Parser<'_>, line: &Line) -> Result<(), Diagnostic> {
    let word = line.arg("QUERIES")?;
    let limit = word.text.parse();
    let limit = limit.map_err(|_| word.says("expected a number of queries a second"))?;
    parser.agree(line, limit)?;
    parser.config.clients.rate_limit = Some(limit);
    line.no_options()
}
