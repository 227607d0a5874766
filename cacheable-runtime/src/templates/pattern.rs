//! Whether two templates can give the same key.
//!
//! No placeholder gives a `:`, and two have one between them. So a key has its template's segments, each with one placeholder at most.

struct Segment<'t> {
    /// All of its text, if it has no placeholder.
    start: &'t str,
    /// With the text after it.
    placeholder: Option<(Format, &'t str)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Display,
    Hash,
}

/// Nobody means text to equal a hash, so that does not count.
pub(super) fn can_match(a: &str, b: &str) -> bool {
    let [mut a, mut b] = [a, b].map(segments);
    loop {
        match (a.next(), b.next()) {
            (Some(a), Some(b)) if a.can_match(&b) => {}
            (a, b) => return a.is_none() && b.is_none(),
        }
    }
}

fn segments(template: &str) -> impl Iterator<Item = Segment<'_>> {
    let mut is_in_placeholder = false;
    let ends_segment = move |c| {
        is_in_placeholder = c == '<' || is_in_placeholder && c != '>';
        c == ':' && !is_in_placeholder
    };
    template.split(ends_segment).map(Segment::parse)
}

impl<'t> Segment<'t> {
    fn parse(text: &'t str) -> Self {
        let (start, rest) = text.split_once('<').unwrap_or((text, ""));
        let format = |inside: &str| {
            if inside.contains(':') {
                Format::Hash
            } else {
                Format::Display
            }
        };
        Self {
            start,
            placeholder: rest
                .split_once('>')
                .map(|(inside, end)| (format(inside), end)),
        }
    }

    fn can_match(&self, other: &Self) -> bool {
        let (start, other_start) = (self.start, other.start);
        match (self.placeholder, other.placeholder) {
            (None, None) => start == other_start,
            (None, Some(_)) => other.can_match(self),
            (Some((format, end)), None) => {
                format == Format::Display
                    && other_start
                        .strip_prefix(start)
                        .is_some_and(|rest| rest.ends_with(end))
            }
            (Some((Format::Display, end)), Some((Format::Display, other_end))) => {
                (start.starts_with(other_start) || other_start.starts_with(start))
                    && (end.ends_with(other_end) || other_end.ends_with(end))
            }
            (placeholder, other_placeholder) => {
                start == other_start && placeholder == other_placeholder
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::can_match;

    #[test]
    fn templates_match_if_some_arguments_give_the_same_key() {
        for (a, b, expected) in [
            ("user:<id>", "user:<result.id>", true),
            ("user:<id>", "user:me", true),
            ("user:v<n>.json", "user:<name>", true),
            ("user:v<n>.json", "user:v2.json", true),
            ("list:<a:hash>:<page>", "list:< b : hash >:1", true),
            ("users", "users", true),
            ("users:<id>", "user:<id>", false),
            ("user:<id>", "user:<id:hash>", false),
            ("user:me", "user:<id:hash>", false),
            ("user:<id>", "user:<org>:<id>", false),
            ("user:<id>", "user", false),
            ("user:<id>:", "user:<id>", false),
            ("user:<id>", "User:<id>", false),
            ("user:v<n>", "user:w<n>", false),
            ("user:<n>.json", "user:<n>.xml", false),
            ("user:a<n>a", "user:a", false),
        ] {
            assert_eq!(
                [can_match(a, b), can_match(b, a)],
                [expected; 2],
                "{a} and {b}"
            );
        }
    }
}
