# The JNI library finds these classes, and their constructors, fields and methods, by name.
-keep class dev.vkdelegate.* { *; }

# It also calls the binding's lambdas through this interface.
-keepclassmembers class * implements java.util.function.BooleanSupplier {
    public boolean getAsBoolean();
}
