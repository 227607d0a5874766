//! Which of a function's generic parameters its value can depend on.
//!
//! The `T` of `count::<T>()` says what is counted. The `E` of `executor: E` does not, and callers with a
//! pool and with a connection must share their entries.

use quote::ToTokens;
use syn::{GenericParam, Generics, Ident, PathSegment, Type, TypeParamBound, WherePredicate};

use super::hints::trait_name;
use crate::function::{Argument, Function};
use crate::key::names;
use crate::syntax::{bare_type, first_type_argument, last_segment, referent};

/// `settled` are the arguments that are in the key or skipped, and `open` the rest.
pub(super) fn that_matter<'f>(
    function: &'f Function,
    settled: &[Argument],
    open: &[Argument],
) -> Vec<(&'f Ident, &'f GenericParam)> {
    let generics = function.generics();
    let in_body = names(function.body.to_token_stream());
    let matters = |name: &Ident| {
        let has_it = |argument: &&Argument| names(argument.ty.to_token_stream()).contains(name);
        let is_future =
            |bound| trait_name(bound).is_some_and(|name| name == "Future" || name == "IntoFuture");
        in_body.contains(name)
            || !settled.iter().any(|argument| has_it(&argument))
                && open.iter().filter(has_it).all(is_generic_handle)
                && !bounds_of(name, generics).any(is_future)
    };
    let named = generics
        .params
        .iter()
        .filter_map(|parameter| match parameter {
            GenericParam::Type(ty) => Some((&ty.ident, parameter)),
            GenericParam::Const(constant) => Some((&constant.ident, parameter)),
            _ => None,
        });
    named.filter(|(name, _)| matters(name)).collect()
}

/// Such as `&Table<T>`, whose parameter may be all that tells it from another table.
fn is_generic_handle(argument: &Argument) -> bool {
    fn has_arguments(ty: &Type) -> bool {
        let last = last_segment(referent(ty));
        match last.map(|last| (last, first_type_argument(last))) {
            Some((last, Some(inner))) if is_pointer(last) => has_arguments(inner),
            Some((last, _)) => !last.arguments.is_none(),
            None => false,
        }
    }
    argument.ty.as_ref().is_some_and(has_arguments)
}

/// Whether a type of this name is as good as what it holds.
pub(super) fn is_pointer(name: &PathSegment) -> bool {
    ["Arc", "Box", "Option", "Rc"]
        .iter()
        .any(|pointer| name.ident == pointer)
}

/// From its declaration, and from the `where` clause.
pub(super) fn bounds_of<'g>(
    name: &Ident,
    generics: &'g Generics,
) -> impl Iterator<Item = &'g TypeParamBound> {
    let declared = generics
        .type_params()
        .filter(move |parameter| parameter.ident == *name);
    let predicates = generics
        .where_clause
        .iter()
        .flat_map(|clause| &clause.predicates);
    let added = predicates.filter_map(move |predicate| match predicate {
        WherePredicate::Type(predicate) => {
            let is_it = matches!(bare_type(&predicate.bounded_ty), Type::Path(ty) if ty.path.is_ident(name));
            is_it.then_some(&predicate.bounds)
        }
        _ => None,
    });
    declared
        .map(|parameter| &parameter.bounds)
        .chain(added)
        .flatten()
}
