//! Code that registers templates, so that `Cache::install` can compare the writers' with the readers'.

use proc_macro2::TokenStream;
use syn::ext::IdentExt;

use super::expansion::Expansion;
use crate::attribute::Attribute;
use crate::options::Role;
use crate::template::Template;

impl Expansion<'_> {
    /// A reader whose keys are all expressions is registered too, since only a program with no reader is spared the check.
    pub(super) fn register(&self) -> TokenStream {
        let user = match self.options.attribute {
            Attribute::Cacheable => code!(Reader),
            Attribute::Put => code!(Put),
            Attribute::Evict => code!(Eviction),
        };
        let name = format!("::{}", self.function.name().unraw());
        let targets = self.options.targets.iter();
        let quoted = targets.filter_map(|(role, key)| Some((*role, key.template()?)));
        submit(&self.private, &user, &name, quoted)
    }
}

pub(super) fn register_key(private: &TokenStream, template: &Template) -> TokenStream {
    submit(
        private,
        &code!(KeyMacro),
        "",
        [(Role::Key, template)].into_iter(),
    )
}

fn submit<'t>(
    private: &TokenStream,
    user: &TokenStream,
    name: &str,
    templates: impl Iterator<Item = (Role, &'t Template)>,
) -> TokenStream {
    let templates = templates.map(|(role, template)| {
        let source = template.source.value();
        match role {
            Role::Key => code!((#private::Role::Key, #source)),
            Role::Tag => code!((#private::Role::Tag, #source)),
        }
    });
    code!(#private::submit! {
        #private::Templates {
            user: #private::User::#user,
            place: ::core::concat!(::core::module_path!(), #name),
            templates: &[#(#templates),*],
        }
    })
}
