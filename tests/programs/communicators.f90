! Makes three communicators at each step, and frees two.
subroutine step()
    use mpi
    implicit none
    integer :: first, second, third, error
    call MPI_Comm_dup(MPI_COMM_WORLD, first, error)
    call MPI_Comm_dup(MPI_COMM_WORLD, second, error)
    call MPI_Comm_dup(MPI_COMM_WORLD, third, error)
    call MPI_Comm_free(first, error)
    call MPI_Comm_free(second, error)
end subroutine

program communicators
    use mpi
    implicit none
    integer :: i, error
    integer, pointer, volatile :: late(:)
    call MPI_Init(error)
    do i = 1, 200
        call step()
    end do
    call MPI_Finalize(error)
    allocate(late(77777))
end program
