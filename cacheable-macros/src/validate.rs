//! Checks the options against each other and against the function. The first mistake is the only error.

use proc_macro2::Span;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Ident, Lifetime, Lit, Result, Type, TypeParamBound};

use crate::attribute::Attribute;
use crate::function::{Argument, Function};
use crate::key::{Key, names};
use crate::options::{Batch, Options, Role};
use crate::syntax::{closest, listed, literal, refuse, same_name};
use crate::template::{Part, Template};

pub fn validate(options: &Options, function: &Function) -> Result<()> {
    check_required(options, function)?;
    check_waiting(options)?;
    check_local_only(options)?;
    if let Some(batch) = &options.batch {
        check_batch_options(options, batch)?;
        check_batch_names(options, batch, function)?;
    }
    for (role, key) in &options.targets {
        check_result(options, *role, key, function)?;
        if let Key::Template(template) = key {
            check_placeholders(options, *role, template, function)?;
            check_spring_placeholders(template, function)?;
        }
    }
    check_skipped(options, function)?;
    if options.spawn {
        function.arguments().iter().try_for_each(check_owned)?;
    }
    Ok(())
}

fn check_required(options: &Options, function: &Function) -> Result<()> {
    let declares = || {
        names(function.body.to_token_stream())
            .iter()
            .any(|name| name == "will_evict" || name == "will_evict_tag")
    };
    let missing = match options.attribute {
        Attribute::Evict if !options.targets.is_empty() || declares() => return Ok(()),
        Attribute::Evict => {
            r#"something to evict: add `key = "user:<id>"` or `tag = "users"`, or call `will_evict` in the body"#
        }
        _ if options.key().is_none() => r#"a key: add one such as `key = "user:<id>"`"#,
        _ if options.ttl.is_none() => {
            r#"a `ttl`, because every entry expires: add one such as `ttl = "5m"`"#
        }
        _ => return Ok(()),
    };
    Err(Error::new(
        Span::call_site(),
        format!("`{}` needs {missing}", options.attribute),
    ))
}

fn check_waiting(options: &Options) -> Result<()> {
    let unlocked =
        matches!(options.lock.as_ref().and_then(literal), Some(Lit::Bool(lock)) if !lock.value);
    match (options.name("wait"), options.name("on_timeout")) {
        (Some(name), _) | (_, Some(name)) if unlocked => refuse(
            name,
            format!("with `lock = false` nobody waits: remove `{name}` or `lock = false`"),
        ),
        (None, Some(name)) => refuse(
            name,
            r#"`on_timeout` needs a limit to run out: add one such as `wait = "2s"`"#,
        ),
        _ => Ok(()),
    }
}

fn check_local_only(options: &Options) -> Result<()> {
    match options.name("codec").or(options.name("lossy")) {
        Some(name) if options.is_local_only() => refuse(
            name,
            format!(
                r#"with `local = "only"` the value is never turned into bytes: remove `{name}`"#
            ),
        ),
        _ => Ok(()),
    }
}

fn check_batch_options(options: &Options, batch: &Batch) -> Result<()> {
    let single_only = [
        ("spawn", options.spawn),
        ("not_found", options.not_found.is_some()),
    ];
    if let Some((option, _)) = single_only.into_iter().find(|(_, given)| *given) {
        let message = format!(
            "`{option}` does not work with `batch`: use it on a function that looks up one id"
        );
        return refuse(options.name(option), message);
    }
    match &batch.by {
        Some(by) if options.attribute == Attribute::Evict => refuse(
            by,
            format!(
                "an eviction has no values to match with ids: remove `{}`",
                if batch.is_grouped { "group_by" } else { "by" }
            ),
        ),
        _ => Ok(()),
    }
}

fn check_batch_names(
    options: &Options,
    Batch { id, ids, .. }: &Batch,
    function: &Function,
) -> Result<()> {
    check_argument(ids, function)?;
    let varies = match options.attribute {
        Attribute::Evict => options.targets.iter().any(|(_, key)| key.may_use(id)),
        _ => options.key().is_some_and(|key| key.may_use(id)),
    };
    if !varies {
        return refuse(
            id,
            format!("every `{id}` would have the same key: put `<{id}>` in it"),
        );
    }
    match options.key() {
        Some(key)
            if options.attribute != Attribute::Evict && !same_name(id, ids) && key.uses(ids) =>
        {
            refuse(
                key,
                format!(
                    "each `{id}` has its own entry, whatever else is asked for: take `{ids}` out of the key"
                ),
            )
        }
        _ => Ok(()),
    }
}

fn check_result(options: &Options, role: Role, key: &Key, function: &Function) -> Result<()> {
    if options.result_in(key, function).is_none() {
        return Ok(());
    }
    let uses_id = options
        .batch
        .as_ref()
        .is_some_and(|batch| key.uses(&batch.id));
    let problem = match (options.attribute, role) {
        (Attribute::Cacheable, Role::Key) => {
            "`#[cacheable]` looks up before there is a `result`: use the arguments, or put this in `tags`"
        }
        (Attribute::Cacheable | Attribute::Put, Role::Tag) if uses_id => {
            "a tag from the `result` is made for each row, without the batch's id: use the row's own field, as in `<result.id>`"
        }
        _ if uses_id => {
            "the keys of a batch are made before there is a `result`: use the arguments, or evict a tag"
        }
        _ => return Ok(()),
    };
    refuse(key, problem)
}

fn check_placeholders(
    options: &Options,
    role: Role,
    template: &Template,
    function: &Function,
) -> Result<()> {
    let mut known = argument_names(function);
    known.extend(
        options
            .batch
            .iter()
            .map(|batch| batch.id.unraw().to_string()),
    );
    if options.attribute != Attribute::Cacheable || role == Role::Tag {
        known.push("result".into());
    }
    let mut used = template
        .places()
        .map(|place| place.variable.unraw().to_string());
    match used.find(|name| !known.contains(name)) {
        Some(unknown) => refuse(&template.source, not_an_argument(&unknown, &known)),
        None => Ok(()),
    }
}

/// Spring's `"user:#id"` would be a valid template that gives every caller the same key.
fn check_spring_placeholders(template: &Template, function: &Function) -> Result<()> {
    let arguments = argument_names(function);
    for part in &template.parts {
        let Part::Text(text) = part else { continue };
        for after_sign in text.split('#').skip(1) {
            let mut words = after_sign.split(|c: char| !c.is_alphanumeric() && c != '_');
            if let Some(name) = words
                .next()
                .filter(|word| arguments.iter().any(|name| name == word))
            {
                let message =
                    format!("placeholders go in angle brackets: write `<{name}>` for `#{name}`");
                return refuse(&template.source, message);
            }
        }
    }
    Ok(())
}

fn check_skipped(options: &Options, function: &Function) -> Result<()> {
    let generics = function.generics();
    let types = generics.type_params().map(|parameter| &parameter.ident);
    let parameters =
        Vec::from_iter(types.chain(generics.const_params().map(|parameter| &parameter.ident)));
    for place in &options.skip {
        let name = &place.variable;
        if name != "Self" && !parameters.contains(&name) {
            check_argument(name, function)?;
        }
        if let Some(Key::Template(template)) = options.key()
            && template.places().any(|keyed| *keyed == *place)
        {
            return refuse(
                place,
                format!(
                    "`{place}` is in the key, so it is not skipped: remove it from one of them"
                ),
            );
        }
    }
    Ok(())
}

fn check_argument(name: &Ident, function: &Function) -> Result<()> {
    match function.argument(name) {
        Some(_) => Ok(()),
        None => refuse(
            name,
            not_an_argument(&name.unraw().to_string(), &argument_names(function)),
        ),
    }
}

fn argument_names(function: &Function) -> Vec<String> {
    function
        .arguments()
        .iter()
        .map(|argument| argument.name.unraw().to_string())
        .collect()
}

fn not_an_argument(name: &str, known: &[String]) -> String {
    // Names with two underscores are the work of other macros.
    let written = || known.iter().filter(|name| !name.starts_with("__"));
    let advice = match closest(name, written()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if written().next().is_none() => "it has none".to_owned(),
        None => format!("choose from {}", listed(written())),
    };
    format!("`{name}` is not an argument of this function: {advice}")
}

/// The compiler would refuse a borrow too, but in the words of lifetimes and far from the argument.
fn check_owned(Argument { name, ty, .. }: &Argument) -> Result<()> {
    let mut borrows = Borrows(false);
    if let Some(mut ty) = ty.clone() {
        borrows.visit_type_mut(&mut ty);
    }
    if !borrows.0 {
        return Ok(());
    }
    let fix = if name == "self" {
        "take `self: Arc<Self>`"
    } else {
        "pass an owned value or an `Arc`"
    };
    refuse(
        name,
        format!(
            "with `spawn = true` the body can outlive its caller, so it cannot borrow this: {fix}"
        ),
    )
}

struct Borrows(bool);

impl VisitMut for Borrows {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::Reference(reference) if reference.lifetime.is_none() => self.0 = true,
            Type::FnPtr(_) => {}
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        self.0 |= lifetime.ident != "static";
    }

    // The reference in `impl Fn(&str)` is not held.
    fn visit_type_param_bound_mut(&mut self, _: &mut TypeParamBound) {}
}
