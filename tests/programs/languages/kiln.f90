module oven
contains
  subroutine heat_up(total)
    real(8) :: total
    do i = 1, 200000000
      total = total / 2 + i
    end do
  end subroutine
end module

program kiln
  use oven
  real(8) :: total = 1
  call heat_up(total)
end program
