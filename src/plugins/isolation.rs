//! `isolation`: turns on the rules of annotated Namespaces, for the whole server. No plugin applies
//! them: the store's reader does, so they hold on every route to a name.

use super::Registration;
use crate::config::corefile::{Directive, Line, Parser};
use crate::config::{Diagnostic, IsolationMode, values};

pub const PLUGIN: Registration =
    Registration::directive_only(Directive::new(&["isolation"], read).without_handler());

fn read(parser: &mut Parser<'_>, line: &Line) -> Result<(), Diagnostic> {
    let mode = line.args("[enforce|audit|off]")?.first();
    let mode = mode.map_or(Ok(IsolationMode::Enforce), |word| word.parse())?;
    let mut trusted = Vec::new();
    for option in line.options()? {
        if option.key() != "trusted" {
            return Err(option.unknown_option(line, "trusted"));
        }
        for word in option.args("NETWORK...")? {
            trusted.push(word.read(values::network)?);
        }
    }
    parser.agree(line, (mode, &trusted))?;
    parser.config.clients.isolation = Some(mode);
    parser.config.clients.trusted = Some(trusted).filter(|all| !all.is_empty());
    Ok(())
}
