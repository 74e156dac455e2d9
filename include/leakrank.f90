! Marks the start of an iteration, for a loop that has no procedure to name with --iteration.
!
! Put `include 'leakrank.f90'` at the top of one source file, and then:
!
!     use leakrank
!     do step = 1, steps
!         call leakrank_iteration()
!
! There is nothing to link and no flag to pass. Untraced, it is one call of a subroutine that sets a variable.
!
! SPDX-License-Identifier: MIT OR Apache-2.0
module leakrank
    implicit none
    private
    integer, volatile :: marked
    ! A call through a pointer cannot be inlined.
    procedure(leakrank_mark_iteration), pointer, public :: leakrank_iteration => leakrank_mark_iteration
contains
    subroutine leakrank_mark_iteration() bind(c, name="leakrank_mark_iteration")
        marked = 1
    end subroutine
end module
