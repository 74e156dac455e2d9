! A module procedure that leaks from beneath a frame of a megabyte, with an OpenMP team beside it.
include 'leakrank.f90'

module solver_mod
    implicit none
contains
    recursive subroutine advance(step, total)
        integer, intent(in) :: step
        real(8), intent(inout) :: total
        real(8), volatile :: work(131072)
        real(8), pointer, volatile :: kept(:)
        work(step) = step
        allocate(kept(10))
        kept = work(step)
        !$omp parallel num_threads(3) reduction(+:total)
        total = total + step
        !$omp end parallel
    end subroutine
end module

program solver
    use leakrank
    use solver_mod
    implicit none
    integer :: step
    real(8) :: total = 0
    do step = 1, 100
        call leakrank_iteration()
        call advance(step, total)
    end do
    print *, total
end program
