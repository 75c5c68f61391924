//! The limit on open files, which every connection counts against.

/// Far more than all of our ports, pools and calls use together.
#[cfg(unix)]
const WANTED: u64 = 1 << 16;

/// Raises the soft limit on open files to what we need, or to the hard limit if that is lower, and returns it.
///
/// containerd 2 starts containers with a limit of 1,024, which unauthenticated connections alone could use up.
#[cfg(unix)]
pub fn raise_limit() -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (had, allowed) = (current.unwrap_or(WANTED), maximum.unwrap_or(WANTED).min(WANTED));
    let is_raised = had < allowed && setrlimit(Resource::Nofile, Rlimit { current: Some(allowed), maximum }).is_ok();
    usize::try_from(if is_raised { allowed } else { had }).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
pub fn raise_limit() -> usize {
    usize::MAX
}
