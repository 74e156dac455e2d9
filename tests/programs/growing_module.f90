! A module's array that gets longer in each step.
module results
  implicit none
  real(8), allocatable :: energies(:)
contains
  subroutine append(step)
    integer, intent(in) :: step
    real(8), allocatable :: longer(:)
    allocate (longer(100*step), source=1d0)
    if (allocated(energies)) longer(:size(energies)) = energies
    call move_alloc(longer, energies)
  end subroutine
end module

program main
  use results
  implicit none
  integer :: step
  do step = 1, 200
    call append(step)
  end do
  print *, sum(energies)
end program
