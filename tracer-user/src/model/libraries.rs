//! Libraries that are known by their names.

pub const MPI: &str = "libmpi libmpich libmpifort libmpichfort libmpicxx libmpichcxx libmpi_ libopen_mpi libopen-pal libopen-rte libpmi libpmi2 libpmix \
    libprrte libmca_ mca_ pmix_mca_ libompi libucp libucs libuct libuct_ libucm libucc libfabric libpsm2 libpsm_ libhwloc hwloc_ libsmpi";

/// Whether `module` is one of `names`: with a version after it or, for a name that ends in `_`, with anything.
pub fn is_among(module: &str, names: &str) -> bool {
    let is = |name: &str| {
        module
            .strip_prefix(name)
            .is_some_and(|rest| name.ends_with('_') || rest.is_empty() || rest.starts_with(['.', '-']))
    };
    names.split_whitespace().any(is)
}
