//! Scans one shell word into its pieces: text, variables and substitutions.

use std::rc::Rc;

use super::MAX_NESTING;
use super::outline::Script;

/// The error is a reason that can be shown to the user.
pub(super) type Scanned<T> = Result<T, &'static str>;

pub(super) const UNCLOSED: &str = "a quote or bracket is not closed";
pub(super) const TOO_DEEP: &str = "it is nested too deeply";
pub(super) const INVALID: &str = "it is not valid shell";

const ARITHMETIC_LOOKAHEAD: usize = 2048;

#[derive(Clone)]
pub(super) enum Piece {
    Bare(String),
    Quoted(String),
    Variable {
        name: String,
        fallback: Option<Word>,
        quoted: bool,
    },
    /// `$(…)` or backquotes.
    Output {
        script: Rc<Script>,
        quoted: bool,
    },
    /// `<(…)` or `>(…)`.
    Process(Rc<Script>),
    /// The elements of an array, or the operands of `[[ … ]]`.
    List(Vec<Word>),
    /// Arithmetic, or an expansion whose result is not followed. The substitutions inside it still run.
    Computed(Word),
}

#[derive(Clone, Default)]
pub(super) struct Word {
    pub pieces: Vec<Piece>,
}

impl Word {
    pub fn of(piece: Piece) -> Self {
        Self { pieces: vec![piece] }
    }

    /// The word's text, if it has no quoting or expansion. Only such a word can be a keyword.
    pub fn bare(&self) -> Option<&str> {
        match self.pieces.as_slice() {
            [Piece::Bare(text)] => Some(text.as_str()),
            _ => None,
        }
    }

    /// The variable that this word sets, if it is shaped like `a=…`, `a+=…` or `a[…]=…`.
    pub fn assigned_name(&self) -> Option<&str> {
        let Some(Piece::Bare(text)) = self.pieces.first() else { return None };
        let (name, rest) = text.split_at(text.find(|c: char| !is_name_char(c))?);
        let closes_index = |piece: &Piece| matches!(piece, Piece::Bare(t) if t.contains("]=") || t.contains("]+="));
        let assigns = rest.starts_with('=')
            || rest.starts_with("+=")
            || (rest.starts_with('[') && self.pieces.iter().any(closes_index));
        (assigns && name.starts_with(|c: char| !c.is_ascii_digit())).then_some(name)
    }

    fn ends_with_bare(&self, endings: &[char]) -> bool {
        matches!(self.pieces.last(), Some(Piece::Bare(text)) if text.ends_with(endings))
    }

    fn push_bare(&mut self, c: char) {
        match self.pieces.last_mut() {
            Some(Piece::Bare(text)) => text.push(c),
            _ => self.pieces.push(Piece::Bare(c.to_string())),
        }
    }

    fn push_quoted(&mut self, more: impl IntoIterator<Item = char>) {
        match self.pieces.last_mut() {
            Some(Piece::Quoted(text)) => text.extend(more),
            _ => self.pieces.push(Piece::Quoted(more.into_iter().collect())),
        }
    }
}

pub(super) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// A cursor over shell text. It only moves forward, which keeps scanning linear.
pub(super) struct Scanner<'a> {
    pub rest: &'a str,
    pub depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, depth: 0 }
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn bump(&mut self) -> Option<char> {
        let c = self.peek()?;
        self.advance(c.len_utf8());
        Some(c)
    }

    pub fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        taken
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest.starts_with(prefix);
        if found {
            self.advance(prefix.len());
        }
        found
    }

    pub fn span(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c: char| !keep(c)).unwrap_or(self.rest.len());
        self.advance(end)
    }

    /// The text up to `close`, which a backslash escapes. Escapes are left as they are.
    pub fn until_unescaped(&mut self, close: &str) -> Scanned<&'a str> {
        let start = self.rest;
        loop {
            let length = start.len() - self.rest.len();
            if self.eat(close) {
                return Ok(&start[..length]);
            }
            if self.bump().ok_or(UNCLOSED)? == '\\' {
                self.bump();
            }
        }
    }

    pub fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
    }

    pub fn descend(&mut self) -> Scanned<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING { Err(TOO_DEEP) } else { Ok(()) }
    }

    pub fn at_process_substitution(&self) -> bool {
        self.rest.starts_with("<(") || self.rest.starts_with(">(")
    }

    /// Scans a word. It is an error if none starts here.
    pub fn word(&mut self) -> Scanned<Word> {
        let mut word = Word::default();
        while let Some(c) = self.peek() {
            if self.at_process_substitution() {
                self.advance(2);
                word.pieces.push(Piece::Process(self.script(true)?));
            } else if c == '(' && word.ends_with_bare(&['=']) && word.assigned_name().is_some() {
                self.bump();
                word.pieces.push(Piece::List(self.array()?));
            } else if c == '(' && word.ends_with_bare(&['@', '!', '?', '+', '*']) {
                self.bump();
                word.pieces.push(Piece::Computed(self.group(Some('('), ')')?));
            } else if " \t\n;&|()<>".contains(c) {
                break;
            } else {
                self.piece(&mut word)?;
            }
        }
        if word.pieces.is_empty() { Err(INVALID) } else { Ok(word) }
    }

    /// Whether `((` starts arithmetic here, as opposed to one subshell inside another.
    pub fn at_arithmetic(&self) -> bool {
        let Some(inner) = self.rest.strip_prefix("((") else { return false };
        let mut level = 0_usize;
        for (at, byte) in inner.bytes().enumerate().take(ARITHMETIC_LOOKAHEAD) {
            match byte {
                b'(' => level += 1,
                b')' if level == 0 => return inner[at..].starts_with("))"),
                b')' => level -= 1,
                _ => {}
            }
        }
        false
    }

    pub fn arithmetic(&mut self) -> Scanned<Piece> {
        self.eat("((");
        let inner = self.group(Some('('), ')')?;
        if self.eat(")") { Ok(Piece::Computed(inner)) } else { Err(INVALID) }
    }

    /// Scans the inside of double quotes, or with no closing quote, the body of a here-document.
    pub fn quoted(&mut self, word: &mut Word, has_closing_quote: bool) -> Scanned<()> {
        word.push_quoted([]);
        while let Some(c) = self.bump() {
            match c {
                '"' if has_closing_quote => return Ok(()),
                '\\' if self.eat("\n") => {}
                '\\' if self.rest.starts_with(['$', '`', '\\']) => word.push_quoted(self.bump()),
                '\\' if has_closing_quote && self.eat("\"") => word.push_quoted(['"']),
                '$' => self.dollar(word, true)?,
                '`' => self.backquoted(word, true)?,
                _ => word.push_quoted([c]),
            }
        }
        if has_closing_quote { Err(UNCLOSED) } else { Ok(()) }
    }

    fn piece(&mut self, word: &mut Word) -> Scanned<()> {
        match self.bump().ok_or(UNCLOSED)? {
            '\\' if self.eat("\n") => {}
            '\\' => word.push_quoted(self.bump().or(Some('\\'))),
            '\'' => {
                word.push_quoted(self.span(|c| c != '\'').chars());
                self.bump().ok_or(UNCLOSED)?;
            }
            '"' => self.quoted(word, true)?,
            '`' => self.backquoted(word, false)?,
            '$' if self.eat("\"") => self.quoted(word, true)?,
            '$' if self.eat("'") => {
                let text = unescape(self.until_unescaped("'")?);
                word.push_quoted(text.chars().take_while(|c| *c != '\0'));
            }
            '$' => self.dollar(word, false)?,
            c => word.push_bare(c),
        }
        Ok(())
    }

    fn dollar(&mut self, word: &mut Word, quoted: bool) -> Scanned<()> {
        while self.eat("\\\n") {}
        let piece = if self.at_arithmetic() {
            self.arithmetic()?
        } else if self.eat("(") {
            Piece::Output { script: self.script(true)?, quoted }
        } else if self.eat("[") {
            Piece::Computed(self.group(Some('['), ']')?)
        } else if self.eat("{") {
            self.braced(quoted)?
        } else {
            match self.parameter() {
                "" => Piece::Quoted("$".to_owned()),
                name => Piece::Variable { name: name.to_owned(), fallback: None, quoted },
            }
        };
        word.pieces.push(piece);
        Ok(())
    }

    fn parameter(&mut self) -> &'a str {
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || "@*#?-$!".contains(c)) {
            self.advance(1)
        } else {
            self.span(is_name_char)
        }
    }

    fn braced(&mut self, quoted: bool) -> Scanned<Piece> {
        let name = self.parameter().to_owned();
        if ["}", "[@]}", "[*]}", ":?}"].iter().any(|close| self.eat(close)) {
            return Ok(Piece::Variable { name, fallback: None, quoted });
        }
        let has_fallback = [":-", "-", ":=", "="].iter().any(|operator| self.eat(operator));
        let inner = self.group(None, '}')?;
        Ok(if has_fallback { Piece::Variable { name, fallback: Some(inner), quoted } } else { Piece::Computed(inner) })
    }

    /// Scans up to the bracket that closes one already passed.
    fn group(&mut self, open: Option<char>, close: char) -> Scanned<Word> {
        self.descend()?;
        let mut word = Word::default();
        let mut level = 0_usize;
        loop {
            match self.peek().ok_or(UNCLOSED)? {
                c if c == close && level == 0 => break,
                c if c == close => level -= 1,
                c if Some(c) == open => level += 1,
                _ => {}
            }
            self.piece(&mut word)?;
        }
        self.bump();
        self.depth -= 1;
        // Single quotes do not always quote in here, so what they hold might run.
        let might_run = |piece: &Piece| matches!(piece, Piece::Quoted(t) if t.contains("$(") || t.contains('`'));
        if word.pieces.iter().any(might_run) { Err("an expansion holds a quoted substitution") } else { Ok(word) }
    }

    fn array(&mut self) -> Scanned<Vec<Word>> {
        self.descend()?;
        let mut elements = Vec::new();
        loop {
            self.skip_blanks();
            if self.eat(")") {
                self.depth -= 1;
                return Ok(elements);
            } else if self.eat("#") {
                self.span(|c| c != '\n');
            } else if !self.eat("\n") {
                elements.push(self.word()?);
            }
        }
    }

    fn backquoted(&mut self, word: &mut Word, quoted: bool) -> Scanned<()> {
        let mut raw = Scanner::new(self.until_unescaped("`")?);
        let mut text = String::new();
        while let Some(c) = raw.bump() {
            let escapes = c == '\\' && (raw.rest.starts_with(['$', '`', '\\']) || (quoted && raw.peek() == Some('"')));
            text.extend(if escapes { raw.bump() } else { Some(c) });
        }
        let script = Scanner { rest: &text, depth: self.depth }.script(false)?;
        word.pieces.push(Piece::Output { script, quoted });
        Ok(())
    }

    fn code_point(&mut self, radix: u32, most_digits: usize) -> Option<u32> {
        let digits = self.rest.chars().take(most_digits).take_while(|c| c.is_digit(radix)).count();
        u32::from_str_radix(self.advance(digits), radix).ok()
    }
}

/// Decodes the backslash escapes that `$'…'`, `printf` and `echo -e` share.
pub(super) fn unescape(text: &str) -> String {
    let mut scanner = Scanner::new(text);
    let mut decoded = String::new();
    while let Some(c) = scanner.bump() {
        if c != '\\' {
            decoded.push(c);
            continue;
        }
        let code = match scanner.code_point(8, 3) {
            Some(octal) => Some(octal & 0xff),
            None => match scanner.bump() {
                Some('x') => scanner.code_point(16, 2),
                Some('u') => scanner.code_point(16, 4),
                Some('U') => scanner.code_point(16, 8),
                Some('n') => Some(u32::from('\n')),
                Some('r') => Some(u32::from('\r')),
                Some('t') => Some(u32::from('\t')),
                Some(same @ ('\\' | '\'' | '"')) => Some(u32::from(same)),
                other => {
                    decoded.push('\\');
                    other.map(u32::from)
                }
            },
        };
        decoded.extend(code.and_then(char::from_u32));
    }
    decoded
}
