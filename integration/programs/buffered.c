/* Prints a line without flushing it, and then waits for its input to end. */
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    char byte;

    printf("an unflushed line\n");
    return read(0, &byte, 1) < 0;
}
