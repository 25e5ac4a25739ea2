//! Finds the expressions whose values a function returns.

use proc_macro2::{TokenStream, TokenTree};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Item, Stmt};

/// Macros that never give a value. A call around one would be warned of as unreachable.
const DIVERGING: [&str; 4] = ["panic", "todo", "unimplemented", "unreachable"];

/// Hands `edit` each of them in a body, as far down as branches and blocks go.
pub(crate) fn edit_each(body: &mut [Stmt], edit: &dyn Fn(&mut Expr)) {
    let mut exits = Exits(edit);
    for statement in &mut *body {
        exits.visit_stmt_mut(statement);
    }
    exits.last(body);
}

/// Whether a type has such a word anywhere in it.
pub(crate) fn mentions(tokens: TokenStream, is_it: fn(&str) -> bool) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => is_it(&word.to_string()),
        TokenTree::Group(group) => mentions(group.stream(), is_it),
        _ => false,
    })
}

struct Exits<'a>(&'a dyn Fn(&mut Expr));

impl Exits<'_> {
    fn last(&self, statements: &mut [Stmt]) {
        if let Some(Stmt::Expr(last, None)) = statements.last_mut() {
            self.value(last);
        }
    }

    fn value(&self, value: &mut Expr) {
        match value {
            Expr::Block(block) if block.label.is_none() => self.last(&mut block.block.stmts),
            Expr::If(choice) => {
                self.last(&mut choice.then_branch.stmts);
                if let Some((_, otherwise)) = &mut choice.else_branch {
                    self.value(otherwise);
                }
            }
            Expr::Match(choice) => {
                for arm in &mut choice.arms {
                    self.value(&mut arm.body);
                }
            }
            Expr::Macro(call) if DIVERGING.iter().any(|name| call.mac.path.is_ident(name)) => {}
            Expr::Return(_) | Expr::Loop(_) | Expr::Break(_) | Expr::Continue(_) => {}
            _ => self.0(value),
        }
    }
}

/// Finds each `return` of the function itself.
impl VisitMut for Exits<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if matches!(expr, Expr::Closure(_) | Expr::Async(_) | Expr::Const(_)) {
            return;
        }
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Return(exit) = expr
            && let Some(value) = &mut exit.expr
        {
            self.value(value);
        }
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}
