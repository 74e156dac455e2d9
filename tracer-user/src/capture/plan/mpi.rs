//! The functions of MPI that make and free handles, by their profiling names without `PMPI_`.

use tracer_common::calls::Op;

use crate::capture::objects::Object;
use crate::model::Kind;

/// `name:argument`, the argument counted from 0. Those marked `+` have a twin for large counts, whose name ends in `_c`.
pub const MAKERS: [(Kind, Op, &str); 10] = [
    (
        Kind::MpiRequest,
        Op::MakeRequest,
        "Isend:6+ Ibsend:6+ Issend:6+ Irsend:6+ Irecv:6+ Imrecv:4+ Isendrecv:11+ Isendrecv_replace:8+ Send_init:6+ Bsend_init:6+ \
         Ssend_init:6+ Rsend_init:6+ Recv_init:6+ Psend_init:8 Precv_init:8 Ibarrier:1 Ibcast:5+ Igather:8+ Igatherv:9+ Iscatter:8+ \
         Iscatterv:9+ Iallgather:7+ Iallgatherv:8+ Ialltoall:7+ Ialltoallv:9+ Ialltoallw:9+ Ireduce:7+ Iallreduce:6+ \
         Ireduce_scatter:6+ Ireduce_scatter_block:6+ Iscan:6+ Iexscan:6+ Ineighbor_allgather:7+ Ineighbor_allgatherv:8+ \
         Ineighbor_alltoall:7+ Ineighbor_alltoallv:9+ Ineighbor_alltoallw:9+ Barrier_init:2 Bcast_init:6+ Allreduce_init:7+ \
         Reduce_init:8+ Allgather_init:8+ Allgatherv_init:9+ Alltoall_init:8+ Alltoallv_init:10+ Alltoallw_init:10+ Gather_init:9+ \
         Gatherv_init:10+ Scatter_init:9+ Scatterv_init:10+ Reduce_scatter_init:7+ Reduce_scatter_block_init:7+ Scan_init:7+ \
         Exscan_init:7+ Neighbor_allgather_init:8+ Neighbor_allgatherv_init:9+ Neighbor_alltoall_init:8+ \
         Neighbor_alltoallv_init:10+ Neighbor_alltoallw_init:10+ Rput:8+ Rget:8+ Raccumulate:9+ Rget_accumulate:12+ \
         Grequest_start:4 File_iread:4+ File_iwrite:4+ File_iread_at:5+ File_iwrite_at:5+ File_iread_all:4+ File_iwrite_all:4+ \
         File_iread_at_all:5+ File_iwrite_at_all:5+ File_iread_shared:4+ File_iwrite_shared:4+ Buffer_iflush:0 \
         Comm_iflush_buffer:1 Session_iflush_buffer:1",
    ),
    (
        Kind::MpiComm,
        Op::MakeObject,
        "Comm_dup:1 Comm_dup_with_info:2 Comm_create:2 Comm_create_group:3 Comm_create_from_group:4 Comm_split:3 \
         Comm_split_type:4 Intercomm_create:5 Intercomm_create_from_groups:7 Intercomm_merge:2 Cart_create:5 Cart_sub:2 \
         Graph_create:5 Dist_graph_create:8 Dist_graph_create_adjacent:9 Comm_spawn:6 Comm_spawn_multiple:7 Comm_accept:4 \
         Comm_connect:4 Comm_join:1",
    ),
    (Kind::MpiComm, Op::MakeObjectAndRequest, "Comm_idup:1 Comm_idup_with_info:2"),
    (
        Kind::MpiGroup,
        Op::MakeObject,
        "Comm_group:1 Comm_remote_group:1 Group_union:2 Group_intersection:2 Group_difference:2 Group_incl:3 Group_excl:3 \
         Group_range_incl:3 Group_range_excl:3 Group_from_session_pset:2 Win_get_group:1 File_get_group:1",
    ),
    (
        Kind::MpiDatatype,
        Op::MakeObject,
        "Type_contiguous:2+ Type_vector:4+ Type_create_hvector:4+ Type_hvector:4 Type_indexed:4+ Type_create_hindexed:4+ \
         Type_hindexed:4 Type_create_indexed_block:4+ Type_create_hindexed_block:4+ Type_create_struct:4+ Type_struct:4 \
         Type_create_subarray:6+ Type_create_darray:9+ Type_create_resized:3+ Type_dup:1",
    ),
    (Kind::MpiDatatype, Op::MakeObjects, "Type_get_contents:6 Type_get_contents_c:8"),
    (Kind::MpiWin, Op::MakeObject, "Win_create:5+ Win_allocate:5+ Win_allocate_shared:5+ Win_create_dynamic:2"),
    (Kind::MpiFile, Op::MakeObject, "File_open:4"),
    (
        Kind::MpiInfo,
        Op::MakeObject,
        "Info_create:0 Info_create_env:2 Info_dup:1 Comm_get_info:1 Win_get_info:1 File_get_info:1 Session_get_info:1 \
         Session_get_pset_info:2",
    ),
    (Kind::MpiOp, Op::MakeObject, "Op_create:2+"),
];

/// The same for those that free them.
pub const RELEASERS: [(Kind, Op, &str); 9] = [
    (Kind::MpiRequest, Op::ReleaseRequest, "Wait:0 Test:0 Request_free:0"),
    (Kind::MpiRequest, Op::ReleaseRequests, "Waitall:1 Waitany:1 Waitsome:1 Testall:1 Testany:1 Testsome:1"),
    (Kind::MpiComm, Op::FreeObject, "Comm_free:0 Comm_disconnect:0"),
    (Kind::MpiGroup, Op::FreeObject, "Group_free:0"),
    (Kind::MpiDatatype, Op::FreeObject, "Type_free:0"),
    (Kind::MpiWin, Op::FreeObject, "Win_free:0"),
    (Kind::MpiFile, Op::FreeObject, "File_close:0"),
    (Kind::MpiInfo, Op::FreeObject, "Info_free:0"),
    (Kind::MpiOp, Op::FreeObject, "Op_free:0"),
];

/// What the handles of an MPI library are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// Integers, but for files. Intel's, Cray's and MVAPICH are the same.
    Mpich,
    /// Pointers, which for predefined handles lead into static data.
    OpenMpi,
    /// MPI 5's: as wide as pointers, with small numbers for predefined handles.
    Standard,
}

impl Abi {
    /// The standard fixes its library's name. Open MPI's own symbols may be in the library, or only used by it.
    pub fn of(object: &Object) -> Self {
        if object.soname().is_some_and(|name| name.starts_with("libmpi_abi.")) {
            return Self::Standard;
        }
        let mut is_open_mpi = false;
        object.definitions(|symbol| is_open_mpi |= symbol.name.starts_with("ompi_"));
        object.relocations(|_, import| is_open_mpi |= import.starts_with("ompi_"));
        if is_open_mpi { Self::OpenMpi } else { Self::Mpich }
    }
}
