use std::fmt;

/// What works on a cache's server, from [`Cache::diagnose`](crate::Cache::diagnose).
///
/// It prints as one line for each check, with the fix for those that fail.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Diagnosis {
    pub(crate) checks: Vec<Check>,
}

/// One thing that the library needs of a server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// Such as `scripts`.
    pub name: &'static str,
    /// What went wrong and how to fix it, unless the check passed.
    pub problem: Option<String>,
    /// Whether caching is unsafe or impossible without it. Otherwise only some options are lost.
    pub is_required: bool,
}

impl Diagnosis {
    /// Whether every required check passed.
    #[must_use]
    pub fn is_ok(&self) -> bool {
        self.checks
            .iter()
            .all(|check| check.problem.is_none() || !check.is_required)
    }

    /// In the order in which they ran. Those that depend on one that failed are left out.
    #[must_use]
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.checks.iter().try_for_each(
            |Check {
                 name,
                 problem,
                 is_required,
             }| match problem {
                None => writeln!(f, "ok       {name}"),
                Some(problem) if *is_required => writeln!(f, "FAILED   {name}: {problem}"),
                Some(problem) => writeln!(f, "limited  {name}: {problem}"),
            },
        )
    }
}
