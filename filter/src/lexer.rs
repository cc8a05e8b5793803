//! Cuts an SQL filter into tokens.

use crate::FilterError;
use crate::syntax::{Number, Order, Place};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Name(String),
    Text(String),
    Number(Number),
    Bool(bool),
    Order(Order),
    Search(Place),
    Equal,
    NotEqual,
    And,
    Or,
    Not,
    Between,
    In,
    Is,
    Null,
    Plus,
    Minus,
    Open,
    Close,
    Comma,
    End,
}

/// A token and its length in bytes, or what is wrong with it.
type Lexed = Result<(Token, usize), String>;

/// Each token comes with its byte offset. The last is [`Token::End`].
pub fn tokens(text: &str) -> Result<Vec<(usize, Token)>, FilterError> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace());
        let at = text.len() - rest.len();
        if rest.starts_with("--") {
            rest = rest.trim_start_matches(|c| !matches!(c, '\n' | '\r'));
        } else if let Some(comment) = rest.strip_prefix("/*") {
            let unclosed = || FilterError::at(text, at, "this comment never ends; add `*/`");
            rest = comment.split_once("*/").ok_or_else(unclosed)?.1;
        } else if let Some(first) = rest.chars().next() {
            let (token, bytes) = token(first, rest).map_err(|e| FilterError::at(text, at, e))?;
            tokens.push((at, token));
            rest = &rest[bytes..];
        } else {
            tokens.push((at, Token::End));
            return Ok(tokens);
        }
    }
}

fn token(first: char, rest: &str) -> Lexed {
    let bad = |cure: &str| Err(format!("{first:?} has no meaning here; {cure}"));
    match (first, rest.chars().nth(1)) {
        ('<', Some('>')) => Ok((Token::NotEqual, 2)),
        ('<', Some('=')) => Ok((Token::Order(Order::AtMost), 2)),
        ('>', Some('=')) => Ok((Token::Order(Order::AtLeast), 2)),
        ('<', _) => Ok((Token::Order(Order::Less), 1)),
        ('>', _) => Ok((Token::Order(Order::Greater), 1)),
        ('=', Some('=')) => Err("`==` is no operator; write `=`".to_owned()),
        ('=', _) => Ok((Token::Equal, 1)),
        ('+', _) => Ok((Token::Plus, 1)),
        ('-', _) => Ok((Token::Minus, 1)),
        ('(', _) => Ok((Token::Open, 1)),
        (')', _) => Ok((Token::Close, 1)),
        (',', _) => Ok((Token::Comma, 1)),
        ('\'', _) => quoted(rest),
        ('0'..='9', _) | ('.', Some('0'..='9')) => number(rest),
        _ if is_in_name(first) => Ok(word(rest)),
        ('!', _) => bad("write `<>` or NOT"),
        ('&' | '|', _) => bad("join conditions with AND or OR"),
        ('"' | '`' | '‘' | '’' | '“' | '”', _) => bad("put text in plain single quotes"),
        ('*', _) => bad("to take every message, write TRUE or use a tag filter"),
        _ => bad("put text in single quotes, and only letters, digits, `_` and `$` in names"),
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '$')
}

fn word(rest: &str) -> (Token, usize) {
    let word = &rest[..rest.find(|c| !is_in_name(c)).unwrap_or(rest.len())];
    let token = match word.to_ascii_uppercase().as_str() {
        "AND" => Token::And,
        "OR" => Token::Or,
        "NOT" => Token::Not,
        "BETWEEN" => Token::Between,
        "IN" => Token::In,
        "IS" => Token::Is,
        "NULL" => Token::Null,
        "TRUE" => Token::Bool(true),
        "FALSE" => Token::Bool(false),
        "CONTAINS" => Token::Search(Place::Anywhere),
        "STARTSWITH" => Token::Search(Place::Start),
        "ENDSWITH" => Token::Search(Place::End),
        _ => Token::Name(word.to_owned()),
    };
    (token, word.len())
}

fn quoted(whole: &str) -> Lexed {
    let (mut text, mut rest) = (String::new(), &whole[1..]);
    while let Some((part, after)) = rest.split_once('\'') {
        text.push_str(part);
        let Some(after) = after.strip_prefix('\'') else {
            return Ok((Token::Text(text), whole.len() - after.len()));
        };
        text.push('\'');
        rest = after;
    }
    Err("this text never ends; close it with ', and write a quote within it as ''".to_owned())
}

fn number(rest: &str) -> Lexed {
    let is_at = |at: usize, any: &[char]| rest[at..].starts_with(any);
    let digits_end =
        |from: usize| from + rest[from..].bytes().take_while(u8::is_ascii_digit).count();
    let whole_end = digits_end(0);
    let mut end = whole_end;
    if is_at(end, &['.']) {
        end = digits_end(end + 1);
    }
    if is_at(end, &['e', 'E']) {
        let exponent = end + 1 + usize::from(is_at(end + 1, &['+', '-']));
        if digits_end(exponent) > exponent {
            end = digits_end(exponent);
        }
    }
    let digits = &rest[..end];
    if end > whole_end {
        let decimal = digits.parse().ok().filter(|it: &f64| it.is_finite());
        let decimal = decimal.ok_or("this number is too large; keep it under 1.7E308")?;
        return Ok((Token::Number(Number::Decimal(decimal)), end));
    }
    if end > 1 && digits.starts_with('0') {
        return Err("a number cannot start with 0; drop the 0, or put it in quotes".to_owned());
    }
    let whole = (digits.parse().map(Number::Int))
        .or_else(|_| digits.parse().map(Number::Long))
        .map_err(|_| "this number needs over 64 bits; add `.0`, or put it in quotes")?;
    let suffix = usize::from(is_at(end, &['l', 'L']));
    Ok((Token::Number(whole), end + suffix))
}
