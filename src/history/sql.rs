//! A statement with its arguments, in the SQL that both databases share.

use std::fmt::Write;

use sqlx::{Any, Arguments, Encode, Type, any::AnyArguments};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// SQLite's `min` and `max` give null if any argument is null, and PostgreSQL's `LEAST` and `GREATEST` ignore it. So
    /// none may be null.
    pub fn translate(self, text: &str) -> String {
        match self {
            Self::Sqlite => {
                let text = text.replace("LEAST(", "min(").replace("GREATEST(", "max(");
                let mut parts = text.split("TO_TIME(");
                let start = parts.next().unwrap_or_default().to_owned();
                parts.fold(start, |all, part| all + "datetime(" + &part.replacen(") AS ", ", 'unixepoch') AS ", 1))
            }
            Self::Postgres => text.replace("TO_TIME(", "to_timestamp("),
        }
    }
}

/// Text from outside goes in only through [`Self::bind`]. Numbers are written out, so that the planner sees them.
pub(super) struct Sql {
    pub dialect: Dialect,
    pub text: String,
    pub arguments: AnyArguments,
    /// It recurs with the same text, so the connection keeps it prepared.
    pub recurs: bool,
}

impl Sql {
    pub fn new(dialect: Dialect, text: &str) -> Self {
        Self { dialect, text: dialect.translate(text), arguments: AnyArguments::default(), recurs: false }
    }

    pub fn push(mut self, text: &str) -> Self {
        self.text += &self.dialect.translate(text);
        self
    }

    pub fn bind<'a>(mut self, value: impl Encode<'a, Any> + Type<Any>) -> Self {
        // Encoding cannot fail for text and numbers. A missing argument would fail the statement.
        self.arguments.add(value).ok();
        // SQLite takes quadratic time over numbered parameters.
        match self.dialect {
            Dialect::Sqlite => self.text.push('?'),
            Dialect::Postgres => drop(write!(self.text, "${}", self.arguments.len())),
        }
        self
    }

    /// Appends `(A, B, …)`. There must be at least one.
    pub fn list<T>(mut self, items: impl IntoIterator<Item = T>, add: impl Fn(Self, T) -> Self) -> Self {
        for (index, item) in items.into_iter().enumerate() {
            self.text.push(if index == 0 { '(' } else { ',' });
            self = add(self, item);
        }
        self.push(")")
    }

    pub fn recurring(self) -> Self {
        Self { recurs: true, ..self }
    }
}

/// A sum that both databases give as a float, and that is zero for no rows.
pub(super) fn sum(expression: &str) -> String {
    format!("CAST(COALESCE(SUM({expression}), 0) AS DOUBLE PRECISION)")
}
