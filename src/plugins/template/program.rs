//! Text in Go's template syntax, checked as Go checks it and run within limits. The crate that runs it
//! bounds only loops, so each step of a template is made to pay from a budget.

use std::cell::Cell;
use std::fmt;

use gotmpl::parse::{CommandNode, Expr, ListNode, Node, Parser, PipeNode, Pos};
use gotmpl::{Template, TemplateError, Value};

/// The limit of a template's text, of each value in it, and of what it makes.
pub const MAX_BYTES: usize = 16_384;
/// The limits of one run: the turns of all its `range` loops, and the values that it works out.
const MAX_TURNS: u64 = 1000;
const MAX_STEPS: u32 = 10_000;

const FUNCTIONS: [&str; 20] = [
    "and", "call", "eq", "ge", "gt", "html", "index", "js", "le", "len", "lt", "ne", "not", "or",
    "parseInt", "print", "printf", "println", "slice", "urlquery",
];
/// No template can spell these two names.
const STEP: &str = "a step";
const MAIN: &str = "\0record";

thread_local! {
    /// A function of a template gets only its arguments, so the count of a run is kept here.
    static STEPS: Cell<u32> = const { Cell::new(0) };
}

#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error(transparent)]
    Syntax(#[from] TemplateError),
    #[error("each if, range, with, block and define needs exactly one {{{{ end }}}}")]
    Unbalanced,
    #[error("there is no function {0:?}; there are {all}", all = FUNCTIONS.join(", "))]
    UnknownFunction(String),
}

pub struct Program(Template);

impl Program {
    pub fn parse(source: &str) -> Result<Self, ProgramError> {
        let parse = |source| Parser::new(source, "{{", "}}")?.parse();
        let (main, defined) = parse(source)?;
        // The crate lets the text close a block, and an `end` close the text. Then what follows is lost.
        let longer = format!("{source}\0");
        match parse(&longer)?.0.nodes.last() {
            Some(Node::Text(last)) if last.text.ends_with('\0') => {}
            _ => return Err(ProgramError::Unbalanced),
        }
        let template = Template::new("record").max_range_iters(MAX_TURNS);
        let mut template = template.func("parseInt", parse_int).func(STEP, step);
        let defined = defined.into_iter().map(|it| (it.name, it.body));
        for (name, mut list) in defined.chain([(MAIN.into(), main)]) {
            count_list(&mut list)?;
            template = template.add_parse_tree(&name, list);
        }
        Ok(Self(template))
    }

    pub fn run(&self, data: &Value) -> Result<String, TemplateError> {
        let mut text = Bounded(String::new());
        STEPS.set(0);
        let why = match self.0.execute_template_fmt(&mut text, MAIN, data) {
            Err(TemplateError::Write) => format!("it makes more than {MAX_BYTES} bytes"),
            Err(TemplateError::RangeIterLimit) => {
                format!("its loops take more than {MAX_TURNS} turns")
            }
            other => return other.map(|()| text.0),
        };
        Err(TemplateError::Exec(why))
    }
}

/// Text that refuses to grow past [`MAX_BYTES`].
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        let fits = self.0.len() + more.len() <= MAX_BYTES;
        fits.then(|| self.0 += more).ok_or(fmt::Error)
    }
}

/// Counts a step, and passes on the value that it gave.
fn step(arguments: &[Value]) -> gotmpl::Result<Value> {
    STEPS.set(STEPS.get() + 1);
    let value = arguments.first().cloned().unwrap_or(Value::Nil);
    let why = match value.as_str() {
        _ if STEPS.get() > MAX_STEPS => format!("it takes more than {MAX_STEPS} steps"),
        Some(text) if text.len() > MAX_BYTES => format!("a value has more than {MAX_BYTES} bytes"),
        _ => return Ok(value),
    };
    Err(TemplateError::Exec(why))
}

fn step_at(pos: Pos) -> CommandNode {
    let args = vec![Expr::Identifier(pos, STEP.into())];
    CommandNode { pos, args }
}

fn count_list(list: &mut ListNode) -> Result<(), ProgramError> {
    list.nodes.iter_mut().try_for_each(|node| match node {
        Node::List(list) => count_list(list),
        Node::Define(defined) => count_list(&mut defined.body),
        Node::Action(action) => count_pipe(&mut action.pipe),
        Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
            count_pipe(&mut branch.pipe)?;
            count_list(&mut branch.body)?;
            branch.else_body.iter_mut().try_for_each(count_list)
        }
        // Without a value, the template that is called gets nil, as in Go.
        Node::Template(call) => match &mut call.pipe {
            Some(pipe) => count_pipe(pipe),
            none => {
                *none = Some(PipeNode {
                    pos: call.pos,
                    decl: Vec::new(),
                    commands: vec![step_at(call.pos)],
                    is_assign: false,
                });
                Ok(())
            }
        },
        Node::Text(_) | Node::Break(_) | Node::Continue(_) => Ok(()),
    })
}

/// Makes `a | b` into `a | step | b | step`.
fn count_pipe(pipe: &mut PipeNode) -> Result<(), ProgramError> {
    for mut command in std::mem::take(&mut pipe.commands) {
        command.args.iter_mut().try_for_each(count_expression)?;
        let step = step_at(command.pos);
        pipe.commands.extend([command, step]);
    }
    Ok(())
}

fn count_expression(expression: &mut Expr) -> Result<(), ProgramError> {
    match expression {
        Expr::Pipe(_, pipe) => count_pipe(pipe),
        Expr::Chain(_, inner, _) => count_expression(inner),
        Expr::Identifier(_, name) if !FUNCTIONS.contains(&name.as_str()) => {
            Err(ProgramError::UnknownFunction(name.to_string()))
        }
        _ => Ok(()),
    }
}

/// `parseInt TEXT BASE BITS`, which is Go's `strconv.ParseUint`.
fn parse_int(arguments: &[Value]) -> gotmpl::Result<Value> {
    let parse = || {
        let [text, base, bits] = arguments else {
            return None;
        };
        let (text, bits) = (text.as_str()?, u32::try_from(bits.as_int()?).ok()?);
        let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter();
        let mut prefixed =
            prefixes.filter_map(|(prefix, base)| Some((text.strip_prefix(prefix)?, base)));
        let (digits, base) = match base.as_int()? {
            0 => prefixed.find(|(digits, _)| !digits.is_empty())?,
            base @ 2..=36 => (text, base as u32),
            _ => return None,
        };
        let number = u64::from_str_radix(digits, base).ok()?;
        (bits == 0 || number.checked_shr(bits).unwrap_or(0) == 0).then_some(Value::Uint(number))
    };
    parse().ok_or_else(|| TemplateError::Exec(format!("parseInt cannot read {arguments:?}")))
}
