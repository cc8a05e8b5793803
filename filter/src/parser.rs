//! Parses an SQL filter by recursive descent.
//!
//! ```text
//! or        = and {OR and}
//! and       = predicate {AND predicate}
//! predicate = unary [("=" | "<>" | "<" | "<=" | ">" | ">=") unary | IS [NOT] NULL
//!                    | [NOT] BETWEEN unary AND unary | [NOT] IN "(" text {"," text} ")"
//!                    | [NOT] (CONTAINS | STARTSWITH | ENDSWITH) text]
//! unary     = ("+" | "-" | NOT) unary | "(" or ")" | name | text | number | TRUE | FALSE
//! ```
//!
//! Unlike in standard SQL, and as upstream, NOT binds more tightly than a comparison.

use crate::lexer::{self, Token};
use crate::syntax::{Expr, Order};
use crate::{FilterError, MAX_DEPTH};

type Parsed<T = Expr> = Result<T, FilterError>;
/// An expression, and the byte at which it starts.
type Placed = (usize, Expr);

pub fn parse(text: &str) -> Parsed {
    let mut tokens = lexer::tokens(text)?;
    tokens.reverse();
    let mut parser = Parser {
        text,
        tokens,
        depth: 0,
    };
    let whole = parser.placed(Parser::or)?;
    let whole = parser.condition(whole)?;
    let what = match parser.peek() {
        Token::End => return Ok(whole),
        Token::Close => "this `)` closes nothing; remove it",
        Token::Plus | Token::Minus => "filters do no arithmetic; compare with a single number",
        _ => "the condition before this is complete; join conditions with AND or OR",
    };
    parser.bad(parser.at(), what)
}

fn negate_if(negated: bool, condition: Expr) -> Expr {
    if negated {
        Expr::Not(condition.into())
    } else {
        condition
    }
}

struct Parser<'a> {
    text: &'a str,
    /// The next is last.
    tokens: Vec<(usize, Token)>,
    depth: usize,
}

impl Parser<'_> {
    fn or(&mut self) -> Parsed {
        self.chain(&Token::Or, Self::and, Expr::Or)
    }

    fn and(&mut self) -> Parsed {
        self.chain(&Token::And, Self::predicate, Expr::And)
    }

    fn chain(
        &mut self,
        joint: &Token,
        link: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expr>) -> Expr,
    ) -> Parsed {
        let first = self.placed(link)?;
        if self.peek() != joint {
            return Ok(first.1);
        }
        let mut links = vec![self.condition(first)?];
        while self.eat(joint) {
            let next = self.placed(link)?;
            links.push(self.condition(next)?);
        }
        Ok(join(links))
    }

    fn predicate(&mut self) -> Parsed {
        let left = self.placed(Self::unary)?;
        let at = self.at();
        let negated = self.eat(&Token::Not);
        match self.peek() {
            Token::Between => self.between(left, negated),
            Token::In => self.list(left).map(|it| negate_if(negated, it)),
            &Token::Search(place) => {
                self.take();
                Ok(Expr::Search {
                    within: left.1.into(),
                    place,
                    text: self.quoted()?,
                    negated,
                })
            }
            Token::Name(name) if name.eq_ignore_ascii_case("LIKE") => {
                let what = "there is no LIKE; use CONTAINS, STARTSWITH or ENDSWITH";
                self.bad(self.at(), what)
            }
            _ if negated => {
                let what = "follow this NOT with BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH";
                self.bad(at, what)
            }
            Token::Equal | Token::NotEqual => self.equality(left),
            &Token::Order(order) => {
                self.take();
                let left = self.ordered(left)?;
                let right = self.placed(Self::unary)?;
                Ok(Expr::Order(left.into(), order, self.ordered(right)?.into()))
            }
            Token::Is => {
                self.take();
                let negated = self.eat(&Token::Not);
                self.expect(&Token::Null, "write IS NULL or IS NOT NULL")?;
                Ok(negate_if(negated, Expr::IsNull(left.1.into())))
            }
            _ => Ok(left.1),
        }
    }

    fn equality(&mut self, (at, left): Placed) -> Parsed {
        let negated = self.take() == Token::NotEqual;
        let right = self.unary()?;
        if left.is_condition() && !right.is_condition() {
            let what = "this is true or false, unlike the value after it; \
                        put a property first, as in `paid = TRUE`";
            return self.bad(at, what);
        }
        Ok(negate_if(negated, Expr::Equal(left.into(), right.into())))
    }

    fn between(&mut self, value: Placed, negated: bool) -> Parsed {
        self.take();
        let value = self.ordered(value)?;
        let (at, low) = self.placed(Self::unary)?;
        let low = self.ordered((at, low))?;
        self.expect(&Token::And, "a range needs AND, as in `BETWEEN 1 AND 9`")?;
        let high = self.placed(Self::unary)?;
        let high = self.ordered(high)?;
        if let (Expr::Number(low), Expr::Number(high)) = (&low, &high)
            && low.compare(*high).is_gt()
        {
            return self.bad(at, "this range is empty; put the smaller number first");
        }
        let is = |order, bound: Expr| Expr::Order(value.clone().into(), order, bound.into());
        Ok(if negated {
            Expr::Or(vec![is(Order::Less, low), is(Order::Greater, high)])
        } else {
            Expr::And(vec![is(Order::AtLeast, low), is(Order::AtMost, high)])
        })
    }

    fn list(&mut self, (at, value): Placed) -> Parsed {
        if !matches!(value, Expr::Property(_)) {
            return self.bad(at, "IN needs a property here; write its name, unquoted");
        }
        self.take();
        self.expect(&Token::Open, "IN needs a list, as in `IN ('a', 'b')`")?;
        let mut texts = vec![self.quoted()?];
        while self.eat(&Token::Comma) {
            texts.push(self.quoted()?);
        }
        self.expect(&Token::Close, "go on with `,`, or end the list with `)`")?;
        Ok(Expr::In(value.into(), texts))
    }

    fn unary(&mut self) -> Parsed {
        let at = self.at();
        match self.take() {
            Token::Name(name) => Ok(Expr::Property(name)),
            Token::Text(text) => Ok(Expr::Text(text)),
            Token::Number(number) => Ok(Expr::Number(number)),
            Token::Bool(value) => Ok(Expr::Bool(value)),
            Token::Open => {
                let inner = self.nested(at, Self::or)?;
                let what = "a `(` is still open; add `)`, or go on with AND or OR";
                self.expect(&Token::Close, what).map(|()| inner)
            }
            Token::Not => match self.nested(at, Self::unary)? {
                inner if inner.is_condition() => Ok(Expr::Not(inner.into())),
                _ => self.bad(at, "NOT needs its condition in parentheses: `NOT (a = 1)`"),
            },
            sign @ (Token::Plus | Token::Minus) => match self.nested(at, Self::unary)? {
                Expr::Number(it) if sign == Token::Minus => Ok(Expr::Number(it.negated())),
                number @ Expr::Number(_) => Ok(number),
                _ => self.bad(at, "only a number can have a sign; remove it"),
            },
            Token::Null => self.bad(at, "NULL is no value; write IS NULL or IS NOT NULL"),
            Token::End => self.bad(at, "it ends too soon; add a condition or a value"),
            _ => self.bad(at, "write a property's name, a number or 'text' here"),
        }
    }

    fn nested(&mut self, at: usize, parse: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            let what = format!("it nests over {MAX_DEPTH} deep; remove some parentheses or NOTs");
            return self.bad(at, &what);
        }
        self.depth += 1;
        let inner = parse(self);
        self.depth -= 1;
        inner
    }

    fn quoted(&mut self) -> Parsed<String> {
        let at = self.at();
        match self.take() {
            Token::Text(text) => Ok(text),
            _ => self.bad(at, "only text can stand here; put it in single quotes"),
        }
    }

    fn condition(&self, (at, expr): Placed) -> Parsed {
        if expr.is_condition() {
            return Ok(expr);
        }
        let what = "this value is no condition; compare it, as in `paid = TRUE` or `TAGS = 'a'`";
        self.bad(at, what)
    }

    fn ordered(&self, (at, expr): Placed) -> Parsed {
        match expr {
            Expr::Property(_) | Expr::Number(_) => Ok(expr),
            _ => self.bad(at, "only numbers have an order; write one, without quotes"),
        }
    }

    fn placed(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed<Placed> {
        Ok((self.at(), parse(self)?))
    }

    fn at(&self) -> usize {
        self.tokens.last().map_or(self.text.len(), |it| it.0)
    }

    fn peek(&self) -> &Token {
        self.tokens.last().map_or(&Token::End, |it| &it.1)
    }

    fn take(&mut self) -> Token {
        self.tokens.pop().map_or(Token::End, |it| it.1)
    }

    fn eat(&mut self, token: &Token) -> bool {
        self.tokens.pop_if(|it| it.1 == *token).is_some()
    }

    fn expect(&mut self, token: &Token, what: &str) -> Parsed<()> {
        if self.eat(token) {
            return Ok(());
        }
        self.bad(self.at(), what)
    }

    fn bad<T>(&self, byte: usize, what: &str) -> Parsed<T> {
        Err(FilterError::at(self.text, byte, what))
    }
}
