#include <tickline.h>

void kernel(void (*inside)(void)) {
    TICKLINE_SPAN("c");
    inside();
}
