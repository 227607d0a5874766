//! The shape in which `#[async_trait]`, which expands first, leaves an async method:
//!
//! ```text
//! fn find(&self, id: u64, __arg2: (A, B)) -> Pin<Box<dyn Future<Output = User> + Send>> {
//!     Box::pin(async move {
//!         if let Some(__ret) = None::<User> { return __ret; }
//!         let __self = self;
//!         let id = id;
//!         let (a, b) = { let __arg2 = __arg2; __arg2 };
//!         let __ret: User = { … };
//!         __ret
//!     })
//! }
//! ```

use syn::{Block, Expr, Ident, Local, Pat, Stmt, Type, TypeParamBound};

use crate::syntax::{bare_type, first_type_argument, last_segment};

/// The `T` of `Pin<Box<dyn Future<Output = T>>>`.
pub fn output(returned: &Type) -> Option<&Type> {
    let boxed = first_type_argument(last_segment(returned)?)?;
    let Type::TraitObject(object) = bare_type(first_type_argument(last_segment(boxed)?)?) else {
        return None;
    };
    object.bounds.iter().find_map(|bound| match bound {
        TypeParamBound::Trait(bound) => {
            let future = bound
                .path
                .segments
                .last()
                .filter(|last| last.ident == "Future");
            first_type_argument(future?)
        }
        _ => None,
    })
}

/// The block of a body that is only `Box::pin(async move { … })`.
pub fn async_block(body: &mut Block) -> Option<&mut Block> {
    let [Stmt::Expr(Expr::Call(call), None)] = body.stmts.as_mut_slice() else {
        return None;
    };
    match (&*call.func, call.args.first_mut()?) {
        (Expr::Path(function), Expr::Async(future))
            if function.path.segments.last()?.ident == "pin" =>
        {
            Some(&mut future.block)
        }
        _ => None,
    }
}

/// Takes the `let`s that hold the arguments' patterns out of `block`, so that a key can use their
/// names. Each comes with the parameter that it moves. `__self` stays: options still say `self`.
pub fn take_argument_lets(block: &mut Block, parameters: &[Ident]) -> Vec<(Ident, Local)> {
    let mut taken = Vec::new();
    let mut in_prelude = true;
    block.stmts.retain(|statement| {
        match (statement, moved_variable(statement)) {
            _ if !in_prelude => {}
            (Stmt::Local(local), Some(moved)) if parameters.contains(moved) => {
                taken.push((moved.clone(), local.clone()));
                return false;
            }
            (_, Some(moved)) if moved == "self" => {}
            _ => in_prelude = is_type_hint(statement),
        }
        true
    });
    taken
}

/// The `x` of `let x = x;`, `let __self = self;` and `let pattern = { …; __arg1 };`.
fn moved_variable(statement: &Stmt) -> Option<&Ident> {
    let Stmt::Local(local) = statement else {
        return None;
    };
    match (&local.pat, &*local.init.as_ref()?.expr) {
        (Pat::Ident(binding), moved @ Expr::Path(_)) => {
            variable(moved).filter(|moved| binding.ident == **moved || binding.ident == "__self")
        }
        (_, Expr::Block(moved)) => match moved.block.stmts.last()? {
            Stmt::Expr(moved, None) => {
                variable(moved).filter(|moved| moved.to_string().starts_with("__arg"))
            }
            _ => None,
        },
        _ => None,
    }
}

fn variable(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Path(expr) => expr.path.get_ident(),
        _ => None,
    }
}

fn is_type_hint(statement: &Stmt) -> bool {
    let Stmt::Expr(Expr::If(hint), _) = statement else {
        return false;
    };
    matches!(
        hint.then_branch.stmts.as_slice(),
        [Stmt::Expr(Expr::Return(exit), _)]
            if exit.expr.as_deref().and_then(variable).is_some_and(|name| name == "__ret")
    )
}
