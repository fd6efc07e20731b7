//! Turns shell text into a syntax tree.
//!
//! brush-parser is given an outline: the keywords and operators, with each word replaced by its number (`%3`).
//! Given the raw text, it can panic or loop on odd here-documents and long numbers, backtrack exponentially inside
//! words, end `$(cat <<'EOF' …)` at a `)` in the body, and read `( (rm x) )` as arithmetic. The outline holds
//! none of those, and making it is where nesting is counted.

use std::borrow::Cow;
use std::mem;
use std::rc::Rc;

use brush_parser::{Parser, ParserOptions, ast};

use super::word::{INVALID, Piece, Scanned, Scanner, TOO_DEEP, UNCLOSED, Word};
use super::{MAX_CASE_NESTING, MAX_NESTING};

/// Each operator comes before those that it starts with.
const OPERATORS: [&str; 21] = [
    "<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">", "&>>", "&>", "&&", "&", ";;&", ";;", ";&", ";", "||",
    "|&", "|",
];

pub(super) struct Script {
    pub program: ast::Program,
    /// It has `time` or `coproc`, which the tree leaves out.
    pub has_prefix_keyword: bool,
    words: Vec<Word>,
}

impl Script {
    /// The word behind a name in the tree.
    pub fn word(&self, name: &str) -> Cow<'_, Word> {
        let number = name.strip_prefix('%').and_then(|digits| digits.parse::<usize>().ok());
        match number.and_then(|number| self.words.get(number)) {
            Some(word) => Cow::Borrowed(word),
            None => Cow::Owned(Word::of(Piece::Bare(name.to_owned()))),
        }
    }
}

/// What the next word is. Only a word in command position can be a keyword.
#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    Command,
    Name,
    Argument,
}

struct HereDocument {
    slot: usize,
    tag: String,
    strips_tabs: bool,
    expands: bool,
}

#[derive(Default)]
struct Outline {
    text: String,
    words: Vec<Word>,
    position: Position,
    /// What will close each open construct, innermost last.
    closers: Vec<&'static str>,
    /// Here-documents whose bodies start on the next line.
    pending: Vec<HereDocument>,
    has_prefix_keyword: bool,
}

impl Outline {
    fn token(&mut self, token: &str, next: Position) {
        self.text.push_str(token);
        self.text.push(' ');
        self.position = next;
    }

    fn word(&mut self, word: Word) {
        let next = if self.position == Position::Name { Position::Command } else { Position::Argument };
        let name = format!("%{}", self.words.len());
        self.token(&name, next);
        self.words.push(word);
    }

    fn open(&mut self, token: &str, closer: &'static str, next: Position) -> Scanned<()> {
        self.closers.push(closer);
        self.token(token, next);
        let cases = self.closers.iter().filter(|closer| **closer == "esac").count();
        if self.closers.len() > MAX_NESTING || cases > MAX_CASE_NESTING { Err(TOO_DEEP) } else { Ok(()) }
    }

    fn close(&mut self, closer: &str) {
        if self.awaits(closer) {
            self.closers.pop();
        }
        self.token(closer, Position::Command);
    }

    fn awaits(&self, closer: &str) -> bool {
        self.closers.last().is_some_and(|last| *last == closer)
    }

    /// Stands in for `[[ … ]]` and `(( … ))`, where only the substitutions matter.
    fn test(&mut self, operands: Piece) {
        self.token("{ :", Position::Argument);
        self.word(Word::of(operands));
        self.token("; }", Position::Command);
    }
}

impl Scanner<'_> {
    /// Scans to the end of the text or, in a substitution, past its closing parenthesis.
    pub fn script(&mut self, in_substitution: bool) -> Scanned<Rc<Script>> {
        self.descend()?;
        let mut outline = Outline::default();
        loop {
            self.skip_blanks();
            match self.peek() {
                None if in_substitution => return Err(UNCLOSED),
                None => break,
                Some(')') if in_substitution && outline.closers.is_empty() => {
                    if !outline.pending.is_empty() {
                        return Err("a here-document starts in a substitution and ends outside it");
                    }
                    self.bump();
                    break;
                }
                Some('#') => {
                    self.span(|c| c != '\n');
                }
                Some('\n') => {
                    self.bump();
                    outline.token("\n", Position::Command);
                    for document in mem::take(&mut outline.pending) {
                        outline.words[document.slot] = self.here_document_body(&document, in_substitution)?;
                    }
                }
                Some('(') => self.parenthesis(&mut outline)?,
                Some(')') => {
                    self.bump();
                    outline.close(")");
                }
                Some(_) => self.operator_or_word(&mut outline)?,
            }
        }
        self.depth -= 1;
        let mut parser = Parser::new(outline.text.as_bytes(), &ParserOptions::default());
        let program = parser.parse_program().map_err(|_| INVALID)?;
        Ok(Rc::new(Script { program, has_prefix_keyword: outline.has_prefix_keyword, words: outline.words }))
    }

    fn parenthesis(&mut self, outline: &mut Outline) -> Scanned<()> {
        if outline.position == Position::Argument || !self.at_arithmetic() {
            self.bump();
            // The line break keeps the grammar from reading two parentheses as arithmetic.
            let token = if outline.text.ends_with("( ") { "\n (" } else { "(" };
            return outline.open(token, ")", Position::Command);
        }
        let expression = self.arithmetic()?;
        if outline.position == Position::Name {
            outline.token("_ in", Position::Argument);
            outline.word(Word::of(expression));
            self.skip_blanks();
            self.eat(";");
            outline.token(";", Position::Command);
        } else {
            outline.test(expression);
        }
        Ok(())
    }

    fn operator_or_word(&mut self, outline: &mut Outline) -> Scanned<()> {
        let digits = self.rest.bytes().take(3).take_while(u8::is_ascii_digit).count();
        let after_digits = &self.rest[digits..];
        let is_process = after_digits.starts_with("<(") || after_digits.starts_with(">(");
        let applies =
            |operator: &&str| after_digits.starts_with(*operator) && (digits == 0 || operator.starts_with(['<', '>']));
        let Some(operator) = OPERATORS.into_iter().find(applies).filter(|_| !is_process) else {
            return self.keyword_or_word(outline);
        };
        outline.text.push_str(self.advance(digits));
        self.advance(operator.len());
        if matches!(operator, "<<" | "<<-") {
            return self.here_document(outline, operator == "<<-");
        }
        outline.token(operator, if operator.contains(['<', '>']) { Position::Argument } else { Position::Command });
        Ok(())
    }

    fn keyword_or_word(&mut self, outline: &mut Outline) -> Scanned<()> {
        let word = self.word()?;
        let text = word.bare().unwrap_or_default();
        let is_pattern = outline.awaits("esac") && text != "esac" && self.rest.starts_with([')', '|']);
        let may_be_keyword = !is_pattern && (outline.position == Position::Command || text == "in");
        match if may_be_keyword { text } else { "" } {
            "{" => outline.open(text, "}", Position::Command)?,
            "if" => outline.open(text, "fi", Position::Command)?,
            "while" | "until" => outline.open(text, "done", Position::Command)?,
            "for" | "select" => outline.open("for", "done", Position::Name)?,
            // The added braces keep the grammar from taking `esac)` for one more pattern.
            "case" => outline.open("{ case", "esac", Position::Argument)?,
            "esac" => {
                outline.close(text);
                outline.token("}", Position::Command);
            }
            "}" | "fi" | "done" => outline.close(text),
            "then" | "elif" | "else" | "do" | "!" => outline.token(text, Position::Command),
            "function" => outline.token(text, Position::Name),
            "in" => outline.token(text, Position::Argument),
            "time" | "coproc" => {
                outline.has_prefix_keyword = true;
                self.skip_blanks();
                self.eat("-p ");
            }
            "[[" => outline.test(Piece::List(self.test_operands()?)),
            _ => outline.word(word),
        }
        Ok(())
    }

    fn test_operands(&mut self) -> Scanned<Vec<Word>> {
        let mut operands = Vec::new();
        loop {
            self.skip_blanks();
            if !self.at_process_substitution() && self.rest.starts_with(['\n', '&', '|', '(', ')', '<', '>']) {
                self.bump();
                continue;
            }
            let word = self.word()?;
            if word.bare() == Some("]]") {
                return Ok(operands);
            }
            operands.push(word);
        }
    }

    /// Outlines a here-document as a here-string, whose word is filled in when the line ends.
    fn here_document(&mut self, outline: &mut Outline, strips_tabs: bool) -> Scanned<()> {
        self.skip_blanks();
        let word = self.word()?;
        let mut tag = String::new();
        for piece in &word.pieces {
            let (Piece::Bare(text) | Piece::Quoted(text)) = piece else {
                return Err("a here-document's tag holds an expansion");
            };
            tag.push_str(text);
        }
        let slot = outline.words.len();
        outline.pending.push(HereDocument { slot, tag, strips_tabs, expands: word.bare().is_some() });
        outline.token("<<<", Position::Argument);
        outline.word(Word::default());
        Ok(())
    }

    fn here_document_body(&mut self, document: &HereDocument, in_substitution: bool) -> Scanned<Word> {
        let tag = document.tag.as_str();
        let mut body = String::new();
        let mut line_start = 0;
        while !self.rest.is_empty() {
            if document.strips_tabs {
                self.span(|c| c == '\t');
            }
            if in_substitution && self.rest.strip_prefix(tag).is_some_and(|after| after.starts_with(')')) {
                self.advance(tag.len());
                break;
            }
            let line = self.span(|c| c != '\n');
            self.bump();
            body.push_str(line);
            let backslashes = line.len() - line.trim_end_matches('\\').len();
            if document.expands && backslashes % 2 == 1 {
                body.pop();
            } else if body.get(line_start..) == Some(tag) {
                body.truncate(line_start);
                break;
            } else {
                body.push('\n');
                line_start = body.len();
            }
        }
        if !document.expands {
            return Ok(Word::of(Piece::Quoted(body)));
        }
        let mut word = Word::default();
        Scanner { rest: &body, depth: self.depth }.quoted(&mut word, false)?;
        Ok(word)
    }
}
