! A module procedure that loses an array at each call.
module sea_ice
    implicit none
contains
    subroutine melt()
        real, pointer :: water(:)
        allocate(water(200))
        water = 1
    end subroutine
end module

program thaw
    use sea_ice
    implicit none
    integer :: i
    do i = 1, 50
        call melt()
    end do
end program
